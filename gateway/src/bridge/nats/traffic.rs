//! Between the channels and one connection.

use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Instant, SystemTime};

use async_nats::{Client, Subscriber};
use futures_util::{SinkExt, StreamExt};
use tokio::task::coop::unconstrained;

use super::Connector;
use crate::bridge::ledger::{Direction, Loss};
use crate::bridge::logic::{Arrivals, Now, in_senders_order};
use crate::bridge::ticks;

impl Connector<'_> {
    /// Counts what cannot be exported, until the channel closes. None of it is kept for later.
    pub(super) async fn shed(&self) {
        let mut batch = Vec::new();
        while self.shared.outbound.take(&mut batch).await {
            let now = read_clocks();
            batch.iter().for_each(|heard| _ = self.border.borrow_mut().export(heard, None, now));
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Gives `true` when the channel has closed and all is written.
    pub(super) async fn write(&self, client: &mut Client, taken: &mut u64) -> bool {
        let mut batch = Vec::new();
        while self.shared.outbound.take(&mut batch).await {
            let (payload_bytes_max, now) = (Some(client.max_payload()), read_clocks());
            let publications: Vec<_> = {
                let border = &mut *self.border.borrow_mut();
                batch
                    .iter()
                    .filter_map(|heard| border.export(heard, payload_bytes_max, now))
                    .collect()
            };
            self.shared.unwritten.store(publications.len() as u64, Ordering::Relaxed);
            for publication in publications {
                if unconstrained(client.feed(publication)).await.is_err() {
                    return false;
                }
            }
            // Leaves the rest in the channel, where it can be shed or go stale.
            if Client::flush(client).await.is_err() {
                return false;
            }
            self.settle(client, taken);
        }
        true
    }

    /// What the library has not taken for writing by now, of the last batch, never will be.
    pub(super) fn settle(&self, client: &Client, taken_before: &mut u64) {
        let taken_in_all = client.statistics().out_messages.load(Ordering::Relaxed);
        let taken = taken_in_all - std::mem::replace(taken_before, taken_in_all);
        self.shared.ledger.pass(Direction::Export, taken);
        let left = self.shared.unwritten.swap(0, Ordering::Relaxed).saturating_sub(taken);
        self.shared.ledger.lose(Direction::Export, Loss::NatsAway, left, b"");
    }

    pub(super) async fn read(&self, subscribers: &mut [Subscriber], arrivals: &mut Arrivals) {
        let (mut messages, mut deliveries) = (Vec::new(), Vec::new());
        let mut ticks = ticks();
        // All that the library has read is taken in one go, or it could not be put back in order.
        unconstrained(poll_fn(|context| {
            while ticks.poll_tick(context).is_ready() {}
            let mut sources = 0;
            for subscriber in subscribers.iter_mut() {
                let before = messages.len();
                while let Poll::Ready(Some(message)) = subscriber.poll_next_unpin(context) {
                    messages.push(message);
                }
                sources += usize::from(messages.len() > before);
            }
            if sources > 1 {
                in_senders_order(&mut messages);
            }
            let (border, now) = (&mut *self.border.borrow_mut(), read_clocks());
            let arrived = arrivals.turn(now.instant);
            deliveries.extend(
                messages.drain(..).filter_map(|message| border.import(&message, arrived, now)),
            );
            self.shared.inbound.push(&mut deliveries, |shed| {
                self.shared.ledger.lose(Direction::Import, Loss::QueueFull, 1, shed.frame().uri);
            });
            Poll::Pending
        }))
        .await
    }

    pub(super) async fn expire_routes(&self) {
        let mut ticks = ticks();
        loop {
            ticks.tick().await;
            self.border.borrow_mut().expire_routes(Instant::now());
        }
    }
}

fn read_clocks() -> Now {
    let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Now { instant: Instant::now(), unix_ms }
}
