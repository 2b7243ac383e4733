//! One peer, with a connection to the broker of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fims_client::asynchronous::Client;
use fims_client::flow::{self, Flow, Limits, PendingCall, Received, Transport};
use fims_client::{Error, Features, Message, OwnedFrame};
use flatbuffers::FlatBufferBuilder;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::bus_schema::{self, Entry, Order, Reason, Sent, TIMEOUT_MAX};
use crate::orders::{CALLS_MAX, Orders, respond};
use crate::outbox::Outbox;
use crate::permissions::Permissions;
use crate::transit::Transit;
use crate::warnings::Warnings;

/// What has been read from a peer and waits for its turn.
const QUEUE_BYTES: usize = 1 << 20;

/// A message counts against the rate once more for each of these in it.
const BYTES_PER_TURN: usize = 16 << 10;

/// How far a peer that has been quiet may run ahead of the rate.
const BURST: Duration = Duration::from_millis(100);

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// The rules and services under which every session runs.
pub struct Environment {
    pub permissions: Permissions,
    pub messages_per_second: u32,
    pub warnings: Warnings,
    /// The gateway's own connection to the broker, for its health and its counters.
    pub watcher: Client,
    pub expired: Expired,
}

/// Requests and commands whose time ran out before the gateway could pass them on.
#[derive(Default)]
pub struct Expired {
    pub to_peers: AtomicU64,
    pub from_peers: AtomicU64,
}

impl Environment {
    pub async fn check_health(&self) -> Result<(), Error> {
        match self.watcher.features().contains(Features::FLUSH) {
            true => self.watcher.flush().await,
            // The original cannot be asked.
            false => self.watcher.wait_until_connected(Duration::ZERO).await,
        }
    }
}

struct Session {
    environment: Arc<Environment>,
    bus: Client,
    flow: Flow,
    outbox: Mutex<Outbox>,
    has_mail: Notify,
    has_room: Notify,
    wants_heartbeats: Notify,
}

/// Returns when the peer has gone, with the number of messages for it that were shed.
pub async fn run(environment: Arc<Environment>, bus: Client, transport: Transport) -> u64 {
    let mut limits = Limits::default();
    (limits.calls, limits.queue_bytes) = (CALLS_MAX, QUEUE_BYTES);
    let flow = Flow::with_limits(transport, limits);
    let session = Session {
        environment,
        bus,
        flow,
        outbox: Mutex::default(),
        has_mail: Notify::new(),
        has_room: Notify::new(),
        wants_heartbeats: Notify::new(),
    };
    tokio::select! {
        _ = async { tokio::join!(session.read(), session.write()) } => {}
        () = session.beat() => {}
    }
    session.outbox.into_inner().shed_in_all
}

impl Session {
    /// Reads both sides, but the bus only as fast as the peer takes its messages.
    async fn read(&self) {
        let (bus, environment) = (&self.bus, &*self.environment);
        let (subscriber, reading, wants_heartbeats) = (None, None, &self.wants_heartbeats);
        let mut orders = Orders { bus, environment, subscriber, reading, wants_heartbeats };
        let mut transit = Transit::default();
        let Ok(mut notices) = bus.notices() else { return self.stop() };
        let (mut responses, mut next_turn) = (JoinSet::new(), Instant::now());
        loop {
            let from_peer = async {
                if next_turn > Instant::now() + BURST {
                    sleep_until(next_turn - BURST).await;
                }
                if let Some(waiting) = self.flow.receive().now_or_never() {
                    return waiting;
                }
                transit.note_drained();
                self.flow.receive().await
            };
            let from_bus = async {
                while self.outbox.lock().has_message {
                    self.has_room.notified().await;
                }
                orders.subscriber.as_mut()?.receive().await
            };
            tokio::select! {
                Some(next) = from_bus => {
                    self.post(next.map_or_else(notice, |message| Entry::Message(message.into_frame())));
                }
                Some(Err(error)) = notices.receive() => self.post(notice(error)),
                Some(responded) = responses.join_next() => {
                    if let Ok(Some(skipped)) = responded {
                        self.post(notice(skipped));
                    }
                }
                // The second half is room for saying `Busy`.
                next = from_peer, if responses.len() < 2 * CALLS_MAX => {
                    let mut turns = 1;
                    match next {
                        None => return self.stop(),
                        Some(Ok(Received::Message(delivery, responder))) => {
                            turns += (delivery.message.len() / BYTES_PER_TURN) as u32;
                            let call = responder.as_ref().map(|_| responses.len());
                            let on_skipped = |error| self.post(notice(error));
                            let delay = delivery.header.seq.map(|seq| transit.delay_of(seq.queued_ns, Instant::now().into()));
                            match (orders.obey(&delivery.message, delay.unwrap_or_default(), call, on_skipped).await, responder) {
                                (outcome, Some(responder)) => drop(responses.spawn(respond(responder, outcome))),
                                (Err((_, text)), None) => self.post(Entry::notice(Reason::Refused, text)),
                                (Ok(_), None) => {}
                            }
                        }
                        Some(Ok(Received::Raw { .. })) => self.post(Entry::notice(Reason::Skipped, "a raw buffer was skipped")),
                        Some(Err(error)) => self.post(Entry::notice(Reason::Refused, format!("of what this peer sent: {error}"))),
                    }
                    let interval = Duration::from_secs(1) / self.environment.messages_per_second;
                    next_turn = next_turn.max(Instant::now()) + turns * interval;
                }
            }
        }
    }

    /// Once asked to, it goes on for ever, whatever the reading side is waiting for.
    async fn beat(&self) {
        self.wants_heartbeats.notified().await;
        loop {
            let next = Instant::now() + HEARTBEAT_INTERVAL;
            // The watcher may be the last to reconnect, so only its time-out counts.
            let has_broker = !matches!(self.environment.check_health().await, Err(Error::TimedOut))
                && self.bus.wait_until_connected(Duration::ZERO).await.is_ok();
            self.post(Entry::Heartbeat { has_broker });
            sleep_until(next).await;
        }
    }

    fn post(&self, entry: Entry) {
        self.outbox.lock().push(entry);
        self.has_mail.notify_one();
    }

    fn stop(&self) {
        self.outbox.lock().is_closed = true;
        self.has_mail.notify_one();
    }

    async fn write(&self) {
        let (mut builder, mut replies) = (FlatBufferBuilder::new(), JoinSet::new());
        while !self.outbox.lock().is_closed {
            while replies.try_join_next().is_some() {}
            let entry = self.outbox.lock().pop();
            let Some(entry) = entry else {
                self.has_mail.notified().await;
                continue;
            };
            if self.pass_on(entry, &mut builder, &mut replies).await.is_err() {
                return self.flow.close();
            }
        }
        // The peer may have replied just before it left.
        replies.join_all().await;
    }

    /// A request that the peer may reply to becomes a call, while there is room for one.
    async fn pass_on(
        &self,
        entry: Entry,
        builder: &mut FlatBufferBuilder<'_>,
        replies: &mut JoinSet<()>,
    ) -> Result<(), flow::Error> {
        self.has_room.notify_one();
        if let Entry::Message(message) = &entry
            && message.deadline().is_some_and(|end| end <= Instant::now().into())
        {
            self.environment.expired.to_peers.fetch_add(1, Ordering::Relaxed);
            self.post(notice(Error::Expired { count: 1 }));
            return Ok(());
        }
        let outgoing = bus_schema::entry(builder, &entry);
        let Entry::Message(message) = entry else { return self.flow.send(outgoing).await };
        let frame = message.frame();
        let may_reply = !frame.replyto.is_empty()
            && message.last_value_age().is_none()
            && self.environment.permissions.is_writable(frame.uri);
        let is_busy = may_reply && replies.len() >= CALLS_MAX;
        if is_busy {
            let uri = frame.uri.escape_ascii();
            let text = format!(
                "a request to {uri} could not be replied to, as {CALLS_MAX} others awaited this peer's reply"
            );
            self.post(Entry::notice(Reason::Refused, text));
        }
        if !may_reply || is_busy {
            return self.flow.send(outgoing).await;
        }
        let call = self.flow.start_call(outgoing, TIMEOUT_MAX).await?;
        replies.spawn(reply(self.environment.clone(), self.bus.clone(), message, call));
        Ok(())
    }
}

/// Only the body of the peer's response is used. Any status but `Ok` declines to reply.
async fn reply(environment: Arc<Environment>, bus: Client, request: OwnedFrame, call: PendingCall) {
    let Ok(response) = call.wait().await else { return };
    let sent = async {
        let Ok(Order::Send(Sent { body, .. })) = bus_schema::read(&response.message) else {
            anyhow::bail!("it is no Message")
        };
        Ok(bus.send(&Message::reply_to(&request.frame())?.body(body)).await?)
    };
    if let Err(error) = sent.await {
        let uri = request.uri().escape_ascii();
        environment.warnings.warn(format_args!("a peer's answer for {uri} was not sent: {error}"));
    }
}

fn notice(error: Error) -> Entry {
    let (reason, shed) = match error {
        Error::Gap { shed } | Error::Expired { count: shed } => (Reason::Shed, shed),
        Error::Disconnected => (Reason::BrokerAway, 0),
        Error::Reconnected => (Reason::BrokerBack, 0),
        Error::Denied { .. }
        | Error::MoreDenied { .. }
        | Error::NoResponders { .. }
        | Error::MoreNoResponders { .. }
        | Error::Lost { .. } => (Reason::Refused, 0),
        Error::BadSeal { .. } | Error::BadLegacyBody { .. } | Error::Malformed(_) => {
            (Reason::Skipped, 0)
        }
        _ => (Reason::Other, 0),
    };
    Entry::Notice { reason, text: error.to_string(), shed }
}
