//! The handshakes that one worker has under way, and their time limit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use slab::Slab;
use tracing::debug;

use crate::bus::Context;
use crate::delivery::Delivery;
use crate::peer::{Peer, Session};
use crate::routing::Turn;
use crate::types::{Reason, Stage, Stall, Transport};

/// The deadline and key of each, by peer id, which is also the order of the deadlines.
#[derive(Default)]
pub struct Handshakes(BTreeMap<u64, (Instant, usize)>);

impl Handshakes {
    /// Does nothing if the session's handshake is over.
    pub fn follow<T>(&mut self, session: &Session<T>, key: usize, timeout: Duration) {
        if matches!(session.stage, Stage::AwaitingGreeting | Stage::AwaitingName) {
            self.0.insert(session.peer.id, (session.opened_at + timeout, key));
        }
    }

    pub fn forget<T>(&mut self, peer: &Peer<T>) {
        self.0.remove(&peer.id);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.first_key_value().map(|(_, &(due, _))| due)
    }

    pub fn put_off<T>(&mut self, stall: Stall, sessions: &mut Slab<Session<T>>) {
        for (due, key) in self.0.values_mut() {
            let before = std::mem::replace(due, stall.put_off(*due));
            sessions[*key].opened_at += *due - before;
        }
    }

    /// The key of one that has taken too long.
    pub fn overdue(&self, now: Instant) -> Option<usize> {
        self.0.first_key_value().and_then(|(_, &(due, key))| (due <= now).then_some(key))
    }

    #[cold]
    pub fn take_packet<T: Transport, W>(
        &mut self,
        turn: &mut Turn<'_, T, W>,
        session: &mut Session<T>,
        packet: &[u8],
    ) {
        match session.shake_hands(packet) {
            Err(reason) => self.refuse(turn.context, turn.delivery, session, reason),
            Ok(()) if session.stage == Stage::Open => {
                self.forget(&session.peer);
                debug!("{} has connected", session.peer);
            }
            Ok(()) => {}
        }
    }

    pub fn refuse<T: Transport>(
        &mut self,
        context: &mut Context<T>,
        delivery: &mut Delivery<T>,
        session: &mut Session<T>,
        reason: Reason,
    ) {
        session.stage = Stage::Refused;
        self.forget(&session.peer);
        delivery.with_outbox(context, &session.peer, |outbox, _| outbox.cut_off_for(reason));
    }
}
