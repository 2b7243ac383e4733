//! A worker's part in [pausing the bus](crate::logic::Bus::pause).

use super::Worker;
use crate::logic::{ACCEPTING_WORKER, Action, Socket};

impl<S: Socket> Worker<S> {
    pub(super) fn follow_pause(&mut self) {
        if self.index() == ACCEPTING_WORKER {
            self.shut_or_open_door();
        }
        if self.bus().is_paused() {
            for key in self.keys() {
                self.pause(key);
                // One that is held has stopped already.
                self.resume(key);
            }
            self.report_if_vacated();
        }
    }

    /// Gives up a session that has stopped, unless the pause is over.
    pub(super) fn park(&mut self, key: usize) -> bool {
        let mut parking = self.router.courier.bus.parking.lock();
        if !parking.is_paused() {
            return false;
        }
        let mut session = self.sessions.remove(key);
        session.moving_to = None;
        self.handshakes.remove(&session.peer.id);
        if let Some(hold) = &session.hold {
            self.holds.remove(&(hold.until, key));
        }
        parking.sessions.push(session);
        drop(parking);
        self.report_if_vacated();
        true
    }

    pub(super) fn report_if_vacated(&mut self) {
        if self.sessions.is_empty() && self.bus().is_paused() {
            self.act(Action::ReportVacated);
        }
    }

    fn shut_or_open_door(&mut self) {
        let bus = &self.router.courier.bus;
        let mut parking = bus.parking.lock();
        if parking.is_paused() {
            (self.is_door_shut, parking.is_door_shut) = (true, true);
            // Those that it waits for will not be read now.
            parking.newcomer = parking.newcomer.take().or_else(|| self.gate.withdraw());
        } else if std::mem::take(&mut self.is_door_shut) {
            let newcomer = parking.newcomer.take();
            drop(parking);
            self.gate.reopen(bus.peers(), newcomer, self.router.courier.now);
        }
    }
}
