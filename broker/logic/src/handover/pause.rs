//! The steps of a pause, as the thread that hands over takes them.

use crate::bus::Bus;
use crate::peer::Session;

/// Whether a pause has taken effect: no client is read, written to or accepted until it ends.
pub fn is_at_rest<T>(bus: &Bus<T>) -> bool {
    let parked = bus.lifecycle.parked.lock();
    parked.can_hand_over()
        && parked.has_accepting_stopped
        && parked.connections() == bus.registry.open_count()
}

/// Ends a pause, if there is one. The caller wakes the workers.
pub fn carry_on<T>(bus: &Bus<T>) {
    bus.lifecycle.unpause(&mut bus.lifecycle.parked.lock(), &bus.workers);
}

/// Gives the sessions up for good, if the bus is still paused and `tell_successor` succeeds. No
/// shutdown can begin meanwhile. Gives `None` if one already has.
pub fn commit<T, E>(
    bus: &Bus<T>,
    tell_successor: impl FnOnce() -> Result<(), E>,
) -> Option<Result<(), E>> {
    let mut parked = bus.lifecycle.parked.lock();
    parked.can_hand_over().then(|| tell_successor().map(|()| parked.mark_handed_over()))
}

/// Ends a successor's first pause, with its predecessor's connections.
pub(super) fn inherit<T>(bus: &Bus<T>, sessions: Vec<Session<T>>, newcomers: Vec<Session<T>>) {
    let mut parked = bus.lifecycle.parked.lock();
    (parked.sessions, parked.newcomers) = (sessions, newcomers);
    bus.lifecycle.add_unfinished(parked.connections());
    bus.lifecycle.unpause(&mut parked, &bus.workers);
}
