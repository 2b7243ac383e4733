//! Pausing the bus for a hand-over.
//!
//! Workers stop reading and leave their sessions here, as they would with another worker. From here
//! they go back to the workers, or are abandoned to a successor. A successor starts paused, so both
//! ways of going on are the same code.

use std::sync::Arc;

use super::Bus;
use crate::logic::Peer;
use crate::logic::session::Session;
use crate::logic::sync::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    Paused,
    HandedOver,
}

pub struct Parking<S> {
    phase: Phase,
    pub sessions: Vec<Session<S>>,
    /// Accepted, and not yet greeted.
    pub newcomer: Option<Arc<Peer<S>>>,
    /// The accepting worker has seen this pause.
    pub is_door_shut: bool,
}

impl<S> Parking<S> {
    pub(super) fn new() -> Self {
        Self { phase: Phase::Running, sessions: Vec::new(), newcomer: None, is_door_shut: false }
    }

    pub fn is_paused(&self) -> bool {
        self.phase != Phase::Running
    }
}

impl<S> Bus<S> {
    /// Begins a pause, unless the bus is stopping. The caller wakes the workers.
    pub fn pause(&self) -> bool {
        let mut parking = self.parking.lock();
        if !self.is_stopping() {
            (parking.phase, parking.is_door_shut) = (Phase::Paused, false);
            self.is_paused.store(true, Ordering::Release);
        }
        !self.is_stopping()
    }

    /// Whether a pause has taken hold: no socket is read, written or accepted until it ends.
    pub fn is_at_rest(&self) -> bool {
        let parking = self.parking.lock();
        let parked = parking.sessions.len() + usize::from(parking.newcomer.is_some());
        parking.phase == Phase::Paused
            && parking.is_door_shut
            && parked == self.registry.lock().open.len()
    }

    /// Ends a pause, if there is one. The caller wakes the workers.
    pub fn carry_on(&self) {
        self.unpark(&mut self.parking.lock());
    }

    /// Gives the sessions up for good, if the bus is still paused and `commit` succeeds. No shutdown
    /// can begin meanwhile. Gives `None` if one already has.
    pub fn hand_over<E>(&self, commit: impl FnOnce() -> Result<(), E>) -> Option<Result<(), E>> {
        let mut parking = self.parking.lock();
        (parking.phase == Phase::Paused)
            .then(|| commit().map(|()| parking.phase = Phase::HandedOver))
    }

    /// Begins the shutdown, which ends a pause. The caller wakes the workers.
    pub fn request_stop(&self) {
        let mut parking = self.parking.lock();
        self.is_stopping.store(true, Ordering::Release);
        self.unpark(&mut parking);
    }

    #[inline]
    pub(in crate::logic) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Acquire)
    }

    pub(in crate::logic) fn is_handed_over(&self) -> bool {
        self.parking.lock().phase == Phase::HandedOver
    }

    pub(in crate::logic) fn with_parked<R>(
        &self,
        look: impl FnOnce(&[Session<S>], Option<&Arc<Peer<S>>>) -> R,
    ) -> R {
        let parking = self.parking.lock();
        look(&parking.sessions, parking.newcomer.as_ref())
    }

    /// Ends a successor's first pause, with its predecessor's connections.
    pub(in crate::logic) fn inherit(
        &self,
        sessions: Vec<Session<S>>,
        newcomer: Option<Arc<Peer<S>>>,
    ) {
        self.unfinished
            .fetch_add(sessions.len() + usize::from(newcomer.is_some()), Ordering::AcqRel);
        let mut parking = self.parking.lock();
        (parking.sessions, parking.newcomer) = (sessions, newcomer);
        self.unpark(&mut parking);
    }

    fn unpark(&self, parking: &mut Parking<S>) {
        if parking.phase == Phase::Paused {
            parking.phase = Phase::Running;
            self.is_paused.store(false, Ordering::Release);
            for session in std::mem::take(&mut parking.sessions) {
                let worker = session.peer.profile.lock().worker;
                self.desks[worker].arrivals.push(session);
            }
        }
    }
}
