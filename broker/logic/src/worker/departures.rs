//! Taking the subscriptions of closed connections out of the table. When a crowd leaves at once,
//! that is spread over many turns, so that it holds up nobody who stays.

use std::collections::VecDeque;

use crate::bus::Bus;
use crate::peer::Session;
use crate::types::Subscriptions;

/// As many as one client can have.
const SUBSCRIPTIONS_PER_TURN: usize = 255;

/// Each keeps its descriptor until its turn, so at least this fraction of those waiting go in each.
const QUEUE_DIVISOR: usize = 256;

pub struct Departures<T> {
    waiting: VecDeque<Session<T>>,
    removed_this_turn: usize,
}

impl<T> Departures<T> {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), removed_this_turn: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn begin_turn(&mut self) {
        self.removed_this_turn = 0;
    }

    pub fn add(&mut self, bus: &Bus<T>, session: Session<T>) {
        session.peer.leave();
        self.waiting.push_back(session);
        self.remove(bus, 0);
    }

    pub fn handle_time(&mut self, bus: &Bus<T>) {
        self.remove(bus, self.waiting.len() / QUEUE_DIVISOR);
    }

    fn remove(&mut self, bus: &Bus<T>, mut sessions_min: usize) {
        while (self.removed_this_turn < SUBSCRIPTIONS_PER_TURN || sessions_min > 0)
            && let Some(mut session) = self.waiting.pop_front()
        {
            self.removed_this_turn += session.subscriptions.len();
            sessions_min = sessions_min.saturating_sub(1);
            bus.routes.replace(&mut session, Subscriptions::default());
        }
    }
}
