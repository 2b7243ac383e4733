//! Holding a lossless sender back: its socket is not read, so its sends come to wait.

use std::sync::Arc;

use super::Worker;
use crate::logic::peer::{Hold, Peer};
use crate::logic::types::Transport;

impl<T: Transport> Worker<T> {
    pub(super) fn hold_congesting_senders(&mut self) {
        while let Some((key, subscriber)) = self.router.congestion.pop() {
            // A shutdown must read all that was sent, which is no more than the sockets contain.
            if self.stop_by.is_some() || !self.wait_for(&subscriber) {
                continue;
            }
            let until = self.now() + self.bus().settings.hold_timeout;
            let hold =
                self.sessions[key].hold.get_or_insert(Hold { subscribers: Vec::new(), until });
            if !hold.subscribers.iter().any(|known| Arc::ptr_eq(known, &subscriber)) {
                hold.subscribers.push(subscriber);
            }
            self.holds.insert((hold.until, key));
            self.stop_reading(key);
        }
    }

    pub(super) fn release_relieved_senders(&mut self) {
        for (_, key) in self.holds.clone() {
            let subscribers = self.sessions[key].hold.iter().flat_map(|hold| &hold.subscribers);
            if self.stop_by.is_some() || !subscribers.into_iter().any(|peer| self.wait_for(peer)) {
                self.forget_hold(key);
                self.continue_reading(key);
            }
        }
    }

    pub(super) fn release_overdue_senders(&mut self) {
        while let Some(&(until, key)) = self.holds.first()
            && until <= self.now()
        {
            for subscriber in self.forget_hold(key) {
                let has_stalled =
                    self.delivery.with_outbox(&mut self.context, &subscriber, |outbox, bus| {
                        let is_congested = outbox.is_congested(&bus.settings);
                        outbox.is_stalled |= is_congested;
                        is_congested
                    });
                if has_stalled {
                    tracing::warn!(
                        "{subscriber} has held up {} for too long (--hold-timeout), and may now lose messages",
                        self.sessions[key].peer
                    );
                }
            }
            self.continue_reading(key);
        }
    }

    /// Gives the subscribers that the sender was waiting for.
    pub(super) fn forget_hold(&mut self, key: usize) -> Vec<Arc<Peer<T>>> {
        let Some(hold) = self.sessions[key].hold.take() else { return Vec::new() };
        self.holds.remove(&(hold.until, key));
        hold.subscribers
    }

    /// Says whether the subscriber is congested, and if so asks to be woken when it is not.
    fn wait_for(&self, subscriber: &Peer<T>) -> bool {
        let mut outbox = subscriber.outbox.lock();
        let is_congested = outbox.is_congested(&self.bus().settings);
        if is_congested && !outbox.waiting_workers.contains(&self.index()) {
            outbox.waiting_workers.push(self.index());
        }
        is_congested
    }
}
