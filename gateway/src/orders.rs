//! Doing on the bus what a peer has asked for, and responding to its calls.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fims_client::asynchronous::{Client, Messages, PendingReply, Subscriber};
use fims_client::flow::{Responder, Status};
use fims_client::{Error, Message, OwnedFrame, Subscription};
use fims_wire::Dialect;
use flatbuffers::FlatBufferBuilder;
use tokio::sync::Notify;

use crate::bus_schema::{self, Collected, Entry, Order, Sent};
use crate::session::Environment;

/// Requests in progress for one peer, in each direction.
pub const CALLS_MAX: usize = 64;

/// A response with last values ends with the one that takes it past this size.
const PAGE_BYTES: usize = 64 << 10;

/// The replies to one `RequestAll`.
const REPLIES_BYTES_MAX: usize = 4 << 20;

/// What a message adds to a response beyond its frame.
const ENTRY_BYTES: usize = 64;

pub type Refusal = (Status, String);

/// An order that has not been refused.
pub enum Outcome {
    Done,
    Collected(Collected),
    Reply(PendingReply),
    Replies(Messages),
}

/// One peer's side of the bus.
pub struct Orders<'a> {
    pub bus: &'a Client,
    pub environment: &'a Environment,
    pub subscriber: Option<Subscriber>,
    /// The last values that it has begun to read.
    pub reading: Option<Messages>,
    /// It is notified when the peer asks for heartbeats.
    pub wants_heartbeats: &'a Notify,
}

impl Orders<'_> {
    /// `delay` is how long the order has been on its way. `call` is given for a call, as the number of
    /// others in progress. A message that could not be opened goes to `on_skipped`.
    pub async fn obey(
        &mut self,
        order: &[u8],
        delay: Duration,
        call: Option<usize>,
        on_skipped: impl FnMut(Error),
    ) -> Result<Outcome, Refusal> {
        let order = bus_schema::read(order).map_err(|why| (Status::BadRequest, why.into()))?;
        let busy = || Err((Status::Busy, format!("{CALLS_MAX} calls are in progress")));
        let outcome = match (order, call) {
            (Order::Subscribe(list), _) => self.subscribe(list).await,
            (Order::Heartbeats, _) => {
                self.wants_heartbeats.notify_one();
                Ok(Outcome::Done)
            }
            (Order::Send(sent), _) => match (self.allow(&sent)?, call) {
                (message, None) => self.bus.send(&message).await.map(|()| Outcome::Done),
                (_, Some(CALLS_MAX..)) => return busy(),
                (message, _) => {
                    let timeout = self.time_left(&sent, delay)?;
                    self.bus.start_request(&message, timeout).await.map(Outcome::Reply)
                }
            },
            (_, None) => return Err((Status::BadRequest, "that must be sent as a call".into())),
            (_, Some(CALLS_MAX..)) => return busy(),
            (Order::RequestAll(sent, count), _) => {
                let (request, timeout) = (self.allow(&sent)?, self.time_left(&sent, delay)?);
                self.bus.request_all(&request, timeout, count).await.map(Outcome::Replies)
            }
            (Order::ReadLastValues(list), _) => self.read_last_values(list, on_skipped).await,
            (Order::DropLastValues(list), _) => {
                if !list.iter().all(|entry| self.environment.permissions.is_writable(entry.uri)) {
                    let why = "last values may be dropped only under a --writable prefix";
                    return Err((Status::Forbidden, why.into()));
                }
                let dropped = self.bus.drop_last_values(list).await.map_err(refusal)?;
                Ok(Outcome::Collected(Collected { dropped, ..Collected::default() }))
            }
            (Order::FindResponder(uri), _) => {
                match self.bus.wait_for_responder(uri, Duration::ZERO).await {
                    Err(Error::TimedOut) => {
                        return Err((Status::NoResponders, format!("{uri} has no responder")));
                    }
                    found => found.map(|()| Outcome::Done),
                }
            }
        };
        outcome.map_err(refusal)
    }

    fn allow<'m>(&self, sent: &Sent<'m>) -> Result<Message<'m>, Refusal> {
        let &Sent { method, uri, body, .. } = sent;
        if let Err(why) = self.environment.permissions.check_send(method, uri, body) {
            let text = format!("{method:.20} to {uri:.255} was refused: {why}");
            self.environment.warnings.warn(format_args!("a peer's {}", text.escape_debug()));
            return Err((Status::Forbidden, text));
        }
        Ok(Message::new(method, uri).body(body))
    }

    fn time_left(&self, request: &Sent<'_>, delay: Duration) -> Result<Duration, Refusal> {
        request.timeout.checked_sub(delay).ok_or_else(|| {
            self.environment.expired.from_peers.fetch_add(1, Ordering::Relaxed);
            (Status::TimedOut, "it was not sent, as its time-out passed on the way".into())
        })
    }

    async fn subscribe(&mut self, list: Vec<Subscription<'_>>) -> Result<Outcome, Error> {
        let is_confirmed = list.iter().any(|one| one.wants_last_values || one.group.is_some());
        match &mut self.subscriber {
            _ if list.is_empty() => self.subscriber = None,
            Some(subscriber) => subscriber.resubscribe(list).await?,
            None => self.subscriber = Some(self.bus.subscribe_all(list).await?),
        }
        Ok(if is_confirmed { Outcome::Collected(Collected::default()) } else { Outcome::Done })
    }

    async fn read_last_values(
        &mut self,
        list: Vec<Subscription<'_>>,
        on_skipped: impl FnMut(Error),
    ) -> Result<Outcome, Error> {
        let mut values = match self.reading.take().filter(|_| list.is_empty()) {
            Some(begun) => begun,
            None => self.bus.last_values(list).await?,
        };
        let page = collect(&mut values, PAGE_BYTES, on_skipped).await?;
        self.reading = page.has_more.then_some(values);
        Ok(Outcome::Collected(page))
    }
}

/// If replies were left out of the response, it gives why the last of them could not be opened.
pub async fn respond(responder: Responder, outcome: Result<Outcome, Refusal>) -> Option<Error> {
    let (builder, mut skipped) = (&mut FlatBufferBuilder::new(), None);
    let response = match outcome {
        Ok(Outcome::Done) => Err((Status::Ok, String::new())),
        Ok(Outcome::Collected(all)) => Ok(bus_schema::collected(builder, &all)),
        Ok(Outcome::Reply(request)) => {
            let reply = request.wait().await.map_err(refusal);
            reply.map(|reply| bus_schema::entry(builder, &Entry::Message(reply)))
        }
        Ok(Outcome::Replies(replies)) => {
            let all = collect_replies(replies, &mut skipped).await;
            all.map(|all| bus_schema::collected(builder, &all))
        }
        Err(refusal) => Err(refusal),
    };
    // It can only fail by the peer having gone.
    let _ = match response {
        Ok(response) => responder.respond(response).await,
        Err((status, reason)) => responder.conclude(status, reason).await,
    };
    skipped
}

/// As for one request, a reply that cannot be opened is an error only if no other comes.
async fn collect_replies(
    mut replies: Messages,
    skipped: &mut Option<Error>,
) -> Result<Collected, Refusal> {
    let all = collect(&mut replies, REPLIES_BYTES_MAX, |error| *skipped = Some(error)).await;
    let all = all.map_err(refusal)?;
    match skipped.take_if(|_| all.messages.is_empty()) {
        _ if all.has_more => Err((Status::Failed, "the replies take over 4 MiB".into())),
        Some(error) => Err(refusal(error)),
        None => Ok(all),
    }
}

async fn collect(
    source: &mut Messages,
    bytes_max: usize,
    mut on_skipped: impl FnMut(Error),
) -> Result<Collected, Error> {
    let (mut messages, mut bytes) = (Vec::<OwnedFrame>::new(), 0);
    while bytes <= bytes_max
        && let Some(next) = source.receive().await
    {
        match next {
            Ok(message) => {
                bytes += message.frame().encoded_len(Dialect::Long) + ENTRY_BYTES;
                messages.push(message);
            }
            Err(error @ (Error::BadSeal { .. } | Error::BadLegacyBody { .. })) => on_skipped(error),
            Err(error) => return Err(error),
        }
    }
    Ok(Collected { messages, has_more: bytes > bytes_max, dropped: 0 })
}

fn refusal(error: Error) -> Refusal {
    let status = match error {
        Error::NoResponders { .. } => Status::NoResponders,
        Error::TimedOut => Status::TimedOut,
        Error::Denied { .. } => Status::Forbidden,
        Error::FieldTooLong(_)
        | Error::MissingField(_)
        | Error::ReservedMethod
        | Error::MessageTooLarge { .. }
        | Error::Subscriptions(_)
        | Error::Refused(_) => Status::BadRequest,
        _ => Status::Failed,
    };
    (status, error.to_string())
}
