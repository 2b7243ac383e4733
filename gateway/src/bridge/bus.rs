//! The bridge's one connection to the broker. A broker never gives a frame back to its sender, so
//! nothing that is imported can be exported again.

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fims_client::asynchronous::{Client, Subscriber};
use fims_client::{Error, Frame, Message};
use futures_util::StreamExt;
use log::{info, warn};

use super::BridgeState;
use super::ledger::{Direction, Loss};
use super::logic::{Arrivals, Delivery, Heard, News, subject_of};
use crate::queue::Queued;

/// Pushed at once.
const HEARD_MAX: usize = 1024;

/// A broker that has answered this lately is taken to be reading.
const ANSWER_VALID: Duration = Duration::from_millis(10);

/// Reads until the subscription ends. It never waits for NATS, which must delay no local program.
pub async fn read(state: &BridgeState, subscriber: &mut Subscriber, arrivals: &mut Arrivals) {
    let (mut heard, mut ticks) = (Vec::new(), super::ticks(arrivals.period));
    loop {
        let mut next = tokio::select! {
            biased;
            next = subscriber.receive() => Poll::Ready(next),
            _ = ticks.tick() => Poll::Pending,
        };
        let at = arrivals.turn(Instant::now());
        while let Poll::Ready(Some(item)) = next {
            let news = match item {
                Ok(message) if !state.sieve.passes(&message.frame()) => None,
                Ok(message) => Some(News::Message(message.into_frame())),
                Err(notice) => take_notice(state, notice),
            };
            heard.extend(news.map(|news| Heard { news, at, trail: Vec::new() }));
            next = match heard.len() < HEARD_MAX {
                true => subscriber.poll_next_unpin(&mut Context::from_waker(Waker::noop())),
                false => Poll::Pending,
            };
        }
        if heard.len() < HEARD_MAX {
            arrivals.note_drained();
        }
        state.siblings.find_trails(&mut heard);
        state.outbound.push(&mut heard, |shed| match &shed.news {
            News::Message(message) if shed.is_pub() => {
                let subject = subject_of("", message.uri()).into();
                state.overflow.lock().keep(subject, shed, |old| state.lose(&old, Loss::QueueFull));
            }
            _ => state.lose(&shed, Loss::QueueFull),
        });
        if let Poll::Ready(None) = next {
            return;
        }
    }
}

fn take_notice(state: &BridgeState, notice: Error) -> Option<News> {
    let ledger = &state.ledger;
    match notice {
        Error::NoResponders { replyto, .. } => return Some(News::Unrouted(replyto)),
        Error::Denied { uri, replyto } => {
            ledger.lose(Direction::Import, Loss::Denied, 1, &uri);
            return Some(News::Unrouted(replyto));
        }
        Error::MoreDenied { count } => ledger.lose(Direction::Import, Loss::Denied, count, b""),
        // Their routes expire, and they count as unanswered then.
        Error::MoreNoResponders { .. } => {}
        // A socket tells only that there were some.
        Error::Lost { count } => {
            ledger.lose(Direction::Import, Loss::BusAway, count.unwrap_or(1), b"")
        }
        Error::Expired { count } => ledger.lose(Direction::Export, Loss::Expired, count, b""),
        Error::Revoked { uri } => {
            warn!("the access rules no longer let the bridge export {}", uri.escape_ascii())
        }
        Error::Gap { shed } => ledger.lose(Direction::Export, Loss::QueueFull, shed, b""),
        Error::Disconnected => {
            warn!("the bridge has lost the broker, and exports nothing until it is back")
        }
        Error::Reconnected => info!("the bridge has the broker again"),
        Error::BadLegacyBody { uri, .. } => {
            ledger.lose(Direction::Export, Loss::Malformed, 1, &uri)
        }
        _ => ledger.lose(Direction::Export, Loss::Malformed, 1, b""),
    }
    None
}

/// Sends until the channel is closed and empty. If it is dropped, `batch` may not have been sent.
pub async fn write(state: &BridgeState, client: &Client, batch: &mut Vec<Delivery>) {
    let (ledger, mut answered) = (&state.ledger, Instant::now());
    while state.inbound.take(batch).await {
        // A command waits for a stalled broker here, where it can go stale, and not in the socket.
        if answered.elapsed() > ANSWER_VALID && batch.iter().any(|one| !one.is_pub()) {
            while let Err(Error::TimedOut) = client.flush().await {}
            answered = Instant::now();
        }
        state.siblings.announce(batch).await;
        let (now, bytes_max) = (Instant::now(), client.max_message_size());
        batch.retain(|delivery| {
            let loss = match delivery.lifetime.and_then(|it| it.loss_at(now)) {
                Some(loss) => loss,
                _ if delivery.bytes() > bytes_max => Loss::Oversized,
                _ => return true,
            };
            ledger.lose(Direction::Import, loss, 1, delivery.frame().uri);
            false
        });
        let messages: Vec<_> = batch.iter().map(message).collect();
        let Some(last) = batch.last() else { continue };
        match client.send_batch(&messages).await {
            Ok(()) => ledger.pass(Direction::Import, batch.len() as u64),
            Err(_) => {
                ledger.lose(Direction::Import, Loss::BusAway, batch.len() as u64, last.frame().uri)
            }
        }
    }
}

fn message(delivery: &Delivery) -> Message<'_> {
    let Frame { method, uri, replyto, process_name, username, body } = delivery.frame();
    let message = Message::new(method, uri)
        .replyto(replyto)
        .process_name(process_name)
        .username(username)
        .body(body);
    let expires_at = delivery.lifetime.and_then(|it| it.expires_at);
    expires_at.map_or(message, |end| message.deadline(end))
}
