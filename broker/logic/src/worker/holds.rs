//! Holding a lossless sender back: its socket is not read, so its sends come to wait. That lasts
//! until its subscribers have made room, or have read nothing for the hold time-out.

use std::sync::Arc;
use std::time::Instant;

use super::Worker;
use crate::peer::{Hold, Peer};
use crate::types::Transport;

impl<T: Transport> Worker<T> {
    pub(super) fn hold_congesting_senders(&mut self) {
        while let Some((key, subscriber)) = self.router.congestion.pop() {
            // A shutdown must read all that was sent, which is no more than the sockets contain.
            if self.stop_by.is_some() || !self.wait_for(&subscriber) {
                continue;
            }
            let until = self.now() + self.bus().settings.hold_timeout;
            let hold = Hold { subscribers: Default::default(), until };
            let hold = self.sessions[key].hold.get_or_insert(hold);
            self.holds.add(key, hold.until, subscriber.id);
            hold.subscribers.insert(subscriber.id, subscriber);
            self.stop_reading(key);
        }
    }

    /// For a session that has come with a hold. Its subscribers are looked at later in this wake.
    pub(super) fn adopt_hold(&mut self, key: usize) {
        self.sessions[key].hold.take_if(|hold| hold.subscribers.is_empty());
        if let Some(hold) = &self.sessions[key].hold {
            self.holds.insert(key, hold);
            let relieved = &self.bus().workers[self.index()].relieved;
            hold.subscribers.values().for_each(|subscriber| relieved.push(subscriber.clone()));
        }
    }

    pub(super) fn release_relieved_senders(&mut self) {
        while let Some(subscriber) = self.bus().workers[self.index()].relieved.pop() {
            if !self.holds.is_awaited(subscriber.id) || self.wait_for(&subscriber) {
                continue;
            }
            while let Some(key) = self.holds.take_sender_for(subscriber.id) {
                let Some(hold) = &mut self.sessions[key].hold else { continue };
                hold.subscribers.remove(&subscriber.id);
                if hold.subscribers.is_empty() {
                    self.release(key);
                }
            }
        }
        if self.stop_by.is_some() {
            self.holds.senders().into_iter().for_each(|key| self.release(key));
        }
    }

    pub(super) fn review_overdue_holds(&mut self) {
        while let Some(key) = self.holds.overdue(self.now())
            && let Some(mut hold) = self.take_hold(key)
        {
            let mut next_review = None;
            hold.subscribers.retain(|_, subscriber| {
                let until = self.stalls_at(subscriber, key);
                next_review = next_review.into_iter().chain(until).min();
                until.is_some()
            });
            if let Some(until) = next_review {
                self.holds.insert(key, self.sessions[key].hold.insert(Hold { until, ..hold }));
            }
            self.continue_reading(key);
        }
    }

    pub(super) fn take_hold(&mut self, key: usize) -> Option<Hold<T>> {
        self.sessions[key].hold.take().inspect(|hold| self.holds.remove(key, hold))
    }

    fn release(&mut self, key: usize) {
        self.take_hold(key);
        self.continue_reading(key);
    }

    /// Gives when a subscriber will count as stalled, unless it does now or has made room.
    fn stalls_at(&mut self, subscriber: &Arc<Peer<T>>, sender: usize) -> Option<Instant> {
        let now = self.now();
        let until = self.delivery.with_outbox(&mut self.context, subscriber, |outbox, bus| {
            outbox.is_congested(&bus.settings).then(|| {
                let seen_at = outbox.look_for_progress(&subscriber.transport, now);
                let until = seen_at + bus.settings.hold_timeout;
                outbox.is_stalled = until <= now;
                until
            })
        })?;
        if until <= now {
            tracing::warn!(
                "{subscriber} has held up {} for too long (--hold-timeout), and may now lose messages",
                self.sessions[sender].peer
            );
        }
        (until > now).then_some(until)
    }

    /// Says whether the subscriber is congested, and if so asks to be woken when it is not.
    fn wait_for(&self, subscriber: &Peer<T>) -> bool {
        let mut outbox = subscriber.outbox.lock();
        let is_congested = outbox.is_congested(&self.bus().settings);
        if is_congested && !outbox.waiting_workers.contains(&self.index()) {
            outbox.waiting_workers.push(self.index());
            outbox.look_for_progress(&subscriber.transport, self.now());
        }
        is_congested
    }
}
