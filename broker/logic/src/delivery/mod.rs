//! A worker's only way into an outbox.
//!
//! Whatever is done there, the consequences are drawn here: the total is charged, a new backlog
//! gets this worker as its drainer, held senders are woken, and the start of loss is reported.

mod budget;
mod drains;
mod release;

use std::sync::Arc;
use std::time::Instant;

use self::budget::Cut;
pub use self::budget::charge;
use self::drains::Drains;
pub use self::release::MemoryRelease;
use super::bus::{Action, Bus, Context};
use super::peer::{Drain, Outbox, Peer};
use super::report::{Watchlist, follow_lag};
use super::types::{Answer, Transport, Writer};

pub struct Delivery<T> {
    drains: Drains<T>,
    /// The subscribers that are losing messages.
    watchlist: Watchlist<T>,
}

impl<T: Transport> Delivery<T> {
    pub fn new() -> Self {
        Self { drains: Drains::new(), watchlist: Watchlist::new() }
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
        let now = context.now;
        // Asked under the lock, so that nothing is written once a pause has seen this outbox.
        let drain = |outbox: &mut Outbox, bus: &Bus<T>| match bus.lifecycle.is_paused() {
            true => Drain::AfterBackoff,
            false => outbox.drain(writer, &peer.transport, &bus.settings, now),
        };
        let next = self.with_outbox(context, &peer, drain);
        if next == Drain::Done {
            follow_lag(&peer, now);
        }
        self.drains.go_on(context, key, next);
        next == Drain::Done
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.drains.deadline().into_iter().chain(self.watchlist.deadline()).min()
    }

    pub fn handle_time(&mut self, context: &mut Context<T>) {
        self.drains.handle_time(context);
        self.watchlist.handle_time(context.now);
        for peer in self.drains.due_for_review(context.now) {
            self.review(context, &peer);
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

    /// Does what time alone calls for, since a backlog may neither grow nor drain for long.
    fn review(&mut self, context: &mut Context<T>, peer: &Arc<Peer<T>>) {
        let now = context.now;
        self.with_outbox(context, peer, |outbox, bus| {
            if !bus.lifecycle.is_paused() {
                outbox.shed_old(&bus.settings, now);
                if outbox.congestion.is_stalled || !outbox.congestion.waiting_workers.is_empty() {
                    outbox.look_for_progress(&peer.transport, now);
                }
            }
        });
        if !context.bus.lifecycle.is_paused() {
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
        if was_idle && outbox.is_idle() {
            return (result, false);
        }
        let has_grown = self.settle(context, peer, &mut outbox);
        if outbox.lost() > lost_before && !std::mem::replace(&mut outbox.reported.is_losing, true) {
            let shed = outbox.counts().shed;
            drop(outbox);
            self.watchlist.note_loss(peer, &shed, lost_before, context.now);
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
