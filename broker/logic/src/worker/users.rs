//! Clients that have forked. Such a connection lasts until the last process that holds it has ended,
//! though none may be using it. It is then dormant: it counts as gone, but still gets its messages,
//! since a daemon's child may be about to go on with it.

use std::time::{Duration, Instant};

use super::{Worker, presence};
use crate::peer::{Reading, Session};
use crate::routing::{Router, Turn};
use crate::types::{Reason, Transport, Writer};

/// The kernel tells nobody when a lock goes.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// When this worker next looks at its sessions that have forked, if it has any.
#[derive(Default)]
pub struct Users {
    pub next_look: Option<Instant>,
}

impl Users {
    pub fn follow<T>(&mut self, session: &Session<T>, now: Instant) {
        if session.has_forked {
            self.next_look.get_or_insert(now + LOOK_INTERVAL);
        }
    }
}

impl<T: Transport> Worker<T> {
    pub(super) fn look_for_users(&mut self, writer: &mut impl Writer<T>) {
        let Self { bus, context, delivery, router, sessions, users, .. } = self;
        let now = context.now;
        if users.next_look.take_if(|due| *due <= now).is_none() {
            return;
        }
        let last_values = &bus.last_values;
        let mut turn =
            Turn { packets: &[], context, delivery, writer, last_values, snapshots_held: None };
        for (_, session) in sessions.iter_mut().filter(|(_, session)| session.has_forked) {
            users.follow(session, now);
            if session.reading != Reading::Ended {
                look_for_user(&mut turn, router, session);
            }
        }
    }
}

#[cold]
pub fn look_for_user<T: Transport>(
    turn: &mut Turn<'_, T, impl Writer<T>>,
    router: &mut Router<T>,
    session: &mut Session<T>,
) {
    let peer = &session.peer.clone();
    let is_dormant = !peer.transport.lane().is_some_and(|lane| lane.has_user());
    if std::mem::replace(&mut peer.profile.lock().is_dormant, is_dormant) == is_dormant {
        return;
    }
    router.flush(turn);
    let allowed = session.allowed_subscriptions();
    turn.context.bus.routes.replace(session, allowed);
    turn.delivery
        .with_outbox(turn.context, peer, |outbox, _| outbox.congestion.is_stalled = is_dormant);
    presence::publish(turn, router, peer, is_dormant.then_some(Reason::ClosedByClient));
}
