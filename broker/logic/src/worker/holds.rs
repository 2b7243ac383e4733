//! Holding a lossless sender back: its socket is not read, so its sends come to wait. That lasts
//! until its subscribers have made room, or have read nothing for the hold time-out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use crate::bus::Context;
use crate::delivery::Delivery;
use crate::peer::{Hold, Peer, Session};
use crate::types::{Stall, Transport};

/// One worker's held senders. The methods that end holds give the keys to read again.
#[derive(Default)]
pub struct Holds {
    /// When to look at it next, and a sender's key.
    by_time: BTreeSet<(Instant, usize)>,
    /// A subscriber's id, and a sender's key.
    by_subscriber: BTreeSet<(u64, usize)>,
}

impl Holds {
    pub fn deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|&(until, _)| until)
    }

    /// Has the sender wait for the subscriber, if that is still congested.
    pub fn hold<T: Transport>(
        &mut self,
        context: &Context<T>,
        (key, sender): (usize, &mut Session<T>),
        subscriber: Arc<Peer<T>>,
    ) {
        if wait_for(context, &subscriber) {
            let until = context.now + context.bus.settings.hold_timeout;
            let hold = sender.hold.get_or_insert(Hold { subscribers: Default::default(), until });
            self.by_time.insert((hold.until, key));
            self.by_subscriber.insert((subscriber.id, key));
            hold.subscribers.insert(subscriber.id, subscriber);
        }
    }

    /// For a session that may have come with a hold. Its subscribers are looked at later in this wake.
    pub fn adopt<T>(&mut self, context: &Context<T>, key: usize, session: &mut Session<T>) {
        session.hold.take_if(|hold| hold.subscribers.is_empty());
        if let Some(hold) = &session.hold {
            self.insert(key, hold);
            let relieved = &context.bus.workers[context.worker].relieved;
            hold.subscribers.values().for_each(|subscriber| relieved.push(subscriber.clone()));
        }
    }

    pub fn take<T>(&mut self, key: usize, session: &mut Session<T>) -> Option<Hold<T>> {
        let hold = session.hold.take()?;
        self.by_time.remove(&(hold.until, key));
        hold.subscribers.keys().for_each(|&id| _ = self.by_subscriber.remove(&(id, key)));
        Some(hold)
    }

    pub fn release_relieved<T: Transport>(
        &mut self,
        context: &Context<T>,
        sessions: &mut Slab<Session<T>>,
    ) -> Vec<usize> {
        let mut released = Vec::new();
        while let Some(subscriber) = context.bus.workers[context.worker].relieved.pop() {
            if self.first_sender_for(subscriber.id).is_none() || wait_for(context, &subscriber) {
                continue;
            }
            while let Some(key) = self.first_sender_for(subscriber.id) {
                self.by_subscriber.remove(&(subscriber.id, key));
                let Some(hold) = &mut sessions[key].hold else { continue };
                hold.subscribers.remove(&subscriber.id);
                if hold.subscribers.is_empty() {
                    self.take(key, &mut sessions[key]);
                    released.push(key);
                }
            }
        }
        released
    }

    pub fn release_all<T>(&mut self, sessions: &mut Slab<Session<T>>) -> Vec<usize> {
        let keys: Vec<_> = std::mem::take(self).by_time.into_iter().map(|(_, key)| key).collect();
        keys.iter().for_each(|&key| sessions[key].hold = None);
        keys
    }

    pub fn release_overdue<T: Transport>(
        &mut self,
        context: &mut Context<T>,
        delivery: &mut Delivery<T>,
        sessions: &mut Slab<Session<T>>,
    ) -> Vec<usize> {
        let mut released = Vec::new();
        while let Some(&(_, key)) = self.by_time.first().filter(|(until, _)| *until <= context.now)
            && let Some(mut hold) = self.take(key, &mut sessions[key])
        {
            let mut next_review = None;
            hold.subscribers.retain(|_, subscriber| {
                let until = stalls_at(context, delivery, subscriber, &sessions[key].peer);
                next_review = next_review.into_iter().chain(until).min();
                until.is_some()
            });
            match next_review {
                Some(until) => self.insert(key, sessions[key].hold.insert(Hold { until, ..hold })),
                None => released.push(key),
            }
        }
        released
    }

    pub fn put_off<T>(&mut self, stall: Stall, sessions: &mut Slab<Session<T>>) {
        for (until, key) in std::mem::take(&mut self.by_time) {
            let until = stall.put_off(until);
            sessions[key].hold.iter_mut().for_each(|hold| hold.until = until);
            self.by_time.insert((until, key));
        }
    }

    fn insert<T>(&mut self, key: usize, hold: &Hold<T>) {
        self.by_time.insert((hold.until, key));
        self.by_subscriber.extend(hold.subscribers.keys().map(|&id| (id, key)));
    }

    fn first_sender_for(&self, id: u64) -> Option<usize> {
        self.by_subscriber.range((id, 0)..=(id, usize::MAX)).next().map(|&(_, key)| key)
    }
}

/// Gives when a subscriber will count as stalled, unless it does now or has made room.
fn stalls_at<T: Transport>(
    context: &mut Context<T>,
    delivery: &mut Delivery<T>,
    subscriber: &Arc<Peer<T>>,
    sender: &Peer<T>,
) -> Option<Instant> {
    let now = context.now;
    let until = delivery.with_outbox(context, subscriber, |outbox, bus| {
        outbox.is_congested(&bus.settings).then(|| {
            let until =
                outbox.look_for_progress(&subscriber.transport, now) + bus.settings.hold_timeout;
            outbox.congestion.is_stalled = until <= now;
            until
        })
    })?;
    if until <= now {
        tracing::warn!(
            "{subscriber} has held up {sender} for too long (--hold-timeout), and may now lose messages"
        );
    }
    (until > now).then_some(until)
}

/// Says whether the subscriber is congested, and if so asks to be woken when it is not.
fn wait_for<T: Transport>(context: &Context<T>, subscriber: &Peer<T>) -> bool {
    let mut outbox = subscriber.outbox.lock();
    let is_congested = outbox.is_congested(&context.bus.settings);
    if is_congested && !outbox.congestion.waiting_workers.contains(&context.worker) {
        outbox.congestion.waiting_workers.push(context.worker);
        outbox.look_for_progress(&subscriber.transport, context.now);
    }
    is_congested
}
