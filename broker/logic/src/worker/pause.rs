//! A worker's part in pausing the bus for a takeover.

use super::Worker;
use crate::bus::Action;
use crate::peer::Session;
use crate::types::{ACCEPTING_WORKER, Transport};

impl<T: Transport> Worker<T> {
    pub(super) fn follow_pause(&mut self) {
        if self.index() == ACCEPTING_WORKER {
            self.stop_or_restart_accepting();
        }
        if self.bus.lifecycle.is_paused() {
            for key in self.keys() {
                self.stop_reading(key);
                // One that is held has stopped already.
                self.continue_reading(key);
            }
            self.report_if_vacated();
        }
    }

    /// Gives up a session that has stopped, unless the pause is over.
    pub(super) fn park(&mut self, key: usize) -> bool {
        let mut parked = self.context.bus.lifecycle.parked.lock();
        if !parked.is_paused() {
            return false;
        }
        let mut session = self.sessions.remove(key);
        (session.moving_to, session.parked_at) = (None, Some(self.context.now));
        self.handshakes.forget(&session.peer);
        // Its hold goes with it, but out of this worker's index.
        session.hold = self.holds.take(key, &mut session);
        parked.sessions.push(session);
        drop(parked);
        self.report_if_vacated();
        true
    }

    pub(super) fn report_if_vacated(&mut self) {
        if self.sessions.is_empty() && self.bus.lifecycle.is_paused() {
            self.act(Action::ReportVacated);
        }
    }

    fn stop_or_restart_accepting(&mut self) {
        let bus = &self.context.bus;
        let mut parked = bus.lifecycle.parked.lock();
        if parked.is_paused() {
            (self.has_accepting_stopped, parked.has_accepting_stopped) = (true, true);
            // Those that they wait for will not be read now.
            let park = |newcomer| Session { parked_at: Some(self.context.now), ..newcomer };
            parked.newcomers.extend(self.admission.withdraw().map(park));
        } else if std::mem::take(&mut self.has_accepting_stopped) {
            let mut newcomers = std::mem::take(&mut parked.newcomers);
            drop(parked);
            newcomers.iter_mut().for_each(|newcomer| newcomer.unpark(self.context.now));
            self.admission.restart(bus.registry.peers(), newcomers);
        }
    }
}
