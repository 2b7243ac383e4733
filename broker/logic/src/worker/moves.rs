//! Moving connections between workers. The old worker stops reading, routes what it had read, and
//! only then passes the session on, so a sender's order survives the move.

use std::time::{Duration, Instant};

use super::Worker;
use super::placement::{self, Move};
use super::sessions::stop_reading;
use crate::bus::Context;
use crate::peer::Session;
use crate::types::{ACCEPTING_WORKER, Placement, Transport};

pub(super) struct Balance {
    window_start: Instant,
    busy_at_start: Duration,
    dealt: usize,
}

impl Balance {
    pub(super) fn new(now: Instant) -> Self {
        Self { window_start: now, busy_at_start: Duration::ZERO, dealt: 0 }
    }

    /// Under spread placement, gives a connection that has sent its first frame to the next worker.
    #[cold]
    pub(super) fn deal_out<T>(
        &mut self,
        context: &mut Context<T>,
        key: usize,
        session: &mut Session<T>,
    ) {
        if context.bus.settings.placement == Placement::Spread {
            self.dealt = (self.dealt + 1) % context.bus.settings.workers;
            move_to(context, key, session, self.dealt);
        }
    }
}

impl<T: Transport> Worker<T> {
    /// Whether it is time for [`handle_load`](Self::handle_load). This is never worth waking for.
    pub fn wants_load(&self) -> bool {
        let settings = &self.bus.settings;
        settings.placement == Placement::Adaptive
            && settings.workers > 1
            && self.now() >= self.balance.window_start + placement::WINDOW
    }

    /// Takes the processor time that this worker has spent on work since it started.
    pub fn handle_load(&mut self, busy: Duration) {
        let now = self.now();
        let window = now - std::mem::replace(&mut self.balance.window_start, now);
        let used = busy.saturating_sub(std::mem::replace(&mut self.balance.busy_at_start, busy));
        let workers = &self.bus.workers;
        *workers[self.index()].load.lock() = Some((used.div_duration_f32(window), now));
        let loads: Vec<f32> =
            workers.iter().map(|worker| placement::current(*worker.load.lock(), now)).collect();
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
            move_to(&mut self.context, key, &mut self.sessions[key], worker);
        }
    }

    pub(super) fn adopt_arrivals(&mut self) {
        while let Some(session) = self.bus.workers[self.index()].arrivals.pop() {
            self.adopt(session);
        }
    }
}

fn move_to<T>(context: &mut Context<T>, key: usize, session: &mut Session<T>, worker: usize) {
    if worker != context.worker {
        session.moving_to = Some(worker);
        stop_reading(context, key, session);
    }
}
