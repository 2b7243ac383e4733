//! A worker's only way into an outbox.
//!
//! Whatever is done there, the consequences are drawn here: the total is charged, a new backlog
//! gets this worker as its drainer, held senders are woken, and the start of loss is reported.

mod budget;
mod drains;
mod release;
mod reviews;

use std::sync::Arc;
use std::time::Instant;

use self::budget::Cut;
pub use self::budget::charge;
use self::drains::Drains;
pub use self::release::MemoryRelease;
pub use self::reviews::REVIEW_INTERVAL;
use self::reviews::Reviews;
use super::bus::{Action, Bus, Context};
use super::peer::{Drain, Outbox, Peer, Review};
use super::report::{Watchlist, follow_lag};
use super::types::sync::Ordering;
use super::types::{Answer, Transport, Writer};

pub struct Delivery<T> {
    drains: Drains<T>,
    reviews: Reviews<T>,
    /// The subscribers that are losing messages.
    watchlist: Watchlist<T>,
}

impl<T: Transport> Delivery<T> {
    pub fn new() -> Self {
        Self { drains: Drains::new(), reviews: Reviews::new(), watchlist: Watchlist::new() }
    }

    /// Runs `work` under the peer's lock.
    #[inline]
    pub fn with_outbox<R>(
        &mut self,
        context: &mut Context<T>,
        peer: &Arc<Peer<T>>,
        work: impl FnOnce(&mut Outbox, &Bus<T>) -> R,
    ) -> R {
        let (result, has_grown) = self.lock_and_settle(context, peer, work);
        if has_grown {
            self.enforce_total(context);
        }
        result
    }

    /// Writes or queues a packet of the broker's own.
    pub fn answer(
        &mut self,
        context: &mut Context<T>,
        writer: &mut impl Writer<T>,
        peer: &Arc<Peer<T>>,
        answer: Answer,
    ) {
        self.with_outbox(context, peer, |outbox, _| {
            outbox.answer((writer, &peer.transport), answer)
        });
    }

    /// Writes some of a backlog, and says whether none is left.
    pub fn drain(
        &mut self,
        context: &mut Context<T>,
        writer: &mut impl Writer<T>,
        key: usize,
    ) -> bool {
        let peer = self.drains.peer(key).clone();
        let (now, had_descriptor) = (context.now, peer.transport.descriptor().is_some());
        // Asked under the lock, so that nothing is written once a pause has seen this outbox.
        let drain = |outbox: &mut Outbox, bus: &Bus<T>| match bus.lifecycle.is_paused() {
            true => Drain::AfterBackoff,
            false => outbox.drain(writer, &peer.transport, &bus.settings, now),
        };
        let next = self.with_outbox(context, &peer, drain);
        if !had_descriptor && peer.transport.descriptor().is_some() {
            // Whichever worker reads the client must now read that too.
            context.bus.descriptors_opened.fetch_add(1, Ordering::AcqRel);
            context
                .actions
                .extend((0..context.bus.workers.len()).map(|worker| Action::Wake { worker }));
        }
        self.drains.go_on(context, key, next);
        next == Drain::Done
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines =
            [self.drains.deadline(), self.reviews.deadline(now), self.watchlist.deadline()];
        deadlines.into_iter().flatten().min()
    }

    pub fn handle_time(&mut self, context: &mut Context<T>, writer: &mut impl Writer<T>) {
        self.drains.handle_time(context);
        self.watchlist.handle_time(context.now);
        for _ in 0..self.reviews.due(context.now) {
            if let Some(peer) = self.reviews.take() {
                self.review(context, writer, &peer);
            }
        }
    }

    /// Cuts the largest backlogs if all together are over their limit.
    pub fn enforce_total(&mut self, context: &mut Context<T>) {
        let mut next = Cut::begin(&context.bus);
        while let Some(cut) = next {
            for peer in cut.peers_above() {
                self.lock_and_settle(context, peer, |outbox, _| outbox.trim_to(cut.level));
            }
            next = cut.go_on(&context.bus);
        }
    }

    fn review(
        &mut self,
        context: &mut Context<T>,
        writer: &mut impl Writer<T>,
        peer: &Arc<Peer<T>>,
    ) {
        let now = context.now;
        let is_paused = self.with_outbox(context, peer, |outbox, bus| {
            let is_paused = bus.lifecycle.is_paused();
            let goes_on = is_paused || outbox.review((writer, &peer.transport), &bus.settings, now);
            let counts = outbox.counts();
            let skipped = if outbox.is_open() {
                counts.unread + counts.expired
            } else {
                outbox.reported.skipped
            };
            let has_skipped = std::mem::replace(&mut outbox.reported.skipped, skipped) < skipped;
            outbox.review = if goes_on || has_skipped { Review::Wanted } else { Review::Needless };
            is_paused
        });
        if !is_paused {
            follow_lag(peer, now);
        }
    }

    /// Also says whether the total grew.
    #[inline]
    fn lock_and_settle<R>(
        &mut self,
        context: &mut Context<T>,
        peer: &Arc<Peer<T>>,
        work: impl FnOnce(&mut Outbox, &Bus<T>) -> R,
    ) -> (R, bool) {
        let mut outbox = peer.outbox.lock();
        let (was_idle, lost_before, was_cut_off) =
            (outbox.is_idle(), outbox.lost(), outbox.cut_off.is_some());
        let result = work(&mut outbox, &context.bus);
        if outbox.cut_off.is_some() && !was_cut_off {
            // Its reader now comes to the end of the input, and ends the session.
            peer.transport.shut_down();
        }
        if was_idle && outbox.is_idle() && outbox.review != Review::Wanted {
            return (result, false);
        }
        let has_grown = self.settle(context, peer, &mut outbox);
        if outbox.lost() > lost_before && !std::mem::replace(&mut outbox.reported.is_losing, true) {
            let counts = outbox.counts();
            drop(outbox);
            self.watchlist.note_loss(peer, &counts, lost_before, context.now);
        }
        (result, has_grown)
    }

    fn settle(
        &mut self,
        context: &mut Context<T>,
        peer: &Arc<Peer<T>>,
        outbox: &mut Outbox,
    ) -> bool {
        if !outbox.is_idle() && !std::mem::replace(&mut outbox.is_draining, true) {
            self.drains.start(context, peer);
            outbox.ask_for_review();
        }
        if outbox.review == Review::Wanted {
            outbox.review = Review::Running;
            self.reviews.add(peer, context.now);
        }
        if !outbox.is_congested(&context.bus.settings) {
            for worker in outbox.congestion.waiting_workers.drain(..) {
                context.bus.workers[worker].relieved.push(peer.clone());
                context.actions.push_back(Action::Wake { worker });
            }
        }
        budget::charge(&context.bus, peer, outbox)
    }
}
