//! Moving connections between workers. The old worker stops reading, routes what it had read, and
//! only then hands the session over, so a sender's order survives the move.

use std::time::{Duration, Instant};

use super::Worker;
use crate::Placement;
use crate::logic::placement::{self, Move};
use crate::logic::{ACCEPTING_WORKER, Socket};

pub(super) struct Balance {
    window_start: Instant,
    busy_at_start: Duration,
    dealt: usize,
}

impl Balance {
    pub(super) fn new(now: Instant) -> Self {
        Self { window_start: now, busy_at_start: Duration::ZERO, dealt: 0 }
    }
}

impl<S: Socket> Worker<S> {
    /// Whether it is time for [`handle_load`](Self::handle_load). This is never worth waking for.
    pub fn wants_load(&self) -> bool {
        let rules = &self.bus().rules;
        rules.placement == Placement::Adaptive
            && rules.workers > 1
            && self.now() >= self.balance.window_start + placement::WINDOW
    }

    /// Takes the processor time that this worker has spent on work since it started.
    pub fn handle_load(&mut self, busy: Duration) {
        let now = self.now();
        let window = now - std::mem::replace(&mut self.balance.window_start, now);
        let used = busy.saturating_sub(std::mem::replace(&mut self.balance.busy_at_start, busy));
        let desks = &self.bus().desks;
        *desks[self.index()].load.lock() = Some((used.div_duration_f32(window), now));
        let loads: Vec<f32> =
            desks.iter().map(|desk| placement::current(*desk.load.lock(), now)).collect();
        let total_work = self.sessions.iter().map(|(_, session)| session.work).sum();
        let settled = self
            .sessions
            .iter()
            .filter(|(_, session)| now >= session.opened_at + placement::AGE_MIN);
        let movable = settled
            .filter(|(_, session)| session.has_sent_frame)
            .map(|(key, session)| (key, session.work));
        let moves = match placement::decide(self.index(), &loads, total_work, movable) {
            Some(Move::One { key, worker }) => vec![(key, worker)],
            Some(Move::AllHome) => {
                self.sessions.iter().map(|(key, _)| (key, ACCEPTING_WORKER)).collect()
            }
            None => Vec::new(),
        };
        self.sessions.iter_mut().for_each(|(_, session)| session.work = 0);
        for (key, worker) in moves {
            self.move_to(key, worker);
        }
    }

    /// Under spread placement, gives a connection that has sent its first frame to the next worker.
    pub(super) fn deal_out(&mut self, key: usize) {
        if self.bus().rules.placement == Placement::Spread {
            self.balance.dealt = (self.balance.dealt + 1) % self.bus().rules.workers;
            self.move_to(key, self.balance.dealt);
        }
    }

    pub(super) fn adopt_arrivals(&mut self) {
        while let Some(session) = self.bus().desks[self.index()].arrivals.pop() {
            self.adopt(session);
        }
    }

    fn move_to(&mut self, key: usize, worker: usize) {
        if worker != self.index() {
            self.sessions[key].moving_to = Some(worker);
            self.pause(key);
        }
    }
}
