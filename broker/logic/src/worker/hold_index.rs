//! One worker's held senders, by when they are next looked at and by whom they wait for.

use std::collections::BTreeSet;
use std::time::Instant;

use slab::Slab;

use crate::peer::{Hold, Session};
use crate::types::Stall;

#[derive(Default)]
pub struct HoldIndex {
    /// A time, and a sender's key.
    by_time: BTreeSet<(Instant, usize)>,
    /// A subscriber's id, and a sender's key.
    by_subscriber: BTreeSet<(u64, usize)>,
}

impl HoldIndex {
    pub fn deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|&(until, _)| until)
    }

    pub fn overdue(&self, now: Instant) -> Option<usize> {
        self.by_time.first().and_then(|&(until, key)| (until <= now).then_some(key))
    }

    pub fn senders(&self) -> Vec<usize> {
        self.by_time.iter().map(|&(_, key)| key).collect()
    }

    /// Notes that a sender waits for one more subscriber.
    pub fn add(&mut self, key: usize, until: Instant, subscriber_id: u64) {
        self.by_time.insert((until, key));
        self.by_subscriber.insert((subscriber_id, key));
    }

    pub fn insert<T>(&mut self, key: usize, hold: &Hold<T>) {
        hold.subscribers.keys().for_each(|&id| self.add(key, hold.until, id));
    }

    pub fn remove<T>(&mut self, key: usize, hold: &Hold<T>) {
        self.by_time.remove(&(hold.until, key));
        hold.subscribers.keys().for_each(|&id| _ = self.by_subscriber.remove(&(id, key)));
    }

    pub fn is_awaited(&self, subscriber_id: u64) -> bool {
        self.first_sender_for(subscriber_id).is_some()
    }

    /// Gives a sender that was waiting for the subscriber.
    pub fn take_sender_for(&mut self, subscriber_id: u64) -> Option<usize> {
        let key = self.first_sender_for(subscriber_id)?;
        self.by_subscriber.remove(&(subscriber_id, key));
        Some(key)
    }

    pub fn put_off<T>(&mut self, stall: Stall, sessions: &mut Slab<Session<T>>) {
        for (until, key) in std::mem::take(&mut self.by_time) {
            let until = stall.put_off(until);
            sessions[key].hold.iter_mut().for_each(|hold| hold.until = until);
            self.by_time.insert((until, key));
        }
    }

    fn first_sender_for(&self, id: u64) -> Option<usize> {
        self.by_subscriber.range((id, 0)..=(id, usize::MAX)).next().map(|&(_, key)| key)
    }
}
