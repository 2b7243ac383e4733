//! A client's library: it follows the terms that it reads, and gives receipts.

use std::time::{Duration, Instant};

use fastrand::Rng;
use fims_broker_logic::{Peer, Settings};
use fims_wire::extension::{self, Features, Receipts, Terms};
use fims_wire::{Dialect, Frame};

use crate::audit::frames_in;
use crate::driver::{FakeSocket, Wire};

#[derive(Default)]
pub struct Reader {
    pub receipts: Receipts,
    terms: Option<Terms>,
    has_greeting: bool,
}

impl Wire {
    pub fn read(
        &mut self,
        packets: usize,
        dialect: Dialect,
        (settings, now): (&Settings, Instant),
        rng: &mut Rng,
    ) {
        let Reader { receipts, terms, has_greeting } = &mut self.reader;
        for packet in
            self.to_client.drain(..packets).filter(|_| std::mem::replace(has_greeting, true))
        {
            for frame in frames_in(&packet, dialect) {
                let has_expired = |terms: &Terms| terms.commands_expire_at <= settings.moment(now);
                match frame.method {
                    extension::TERMS => *terms = Terms::parse(frame.body),
                    _ if !is_message(&frame) => {}
                    _ if !frame.is_pub() && terms.as_ref().is_some_and(has_expired) => {
                        receipts.expired += 1
                    }
                    _ if rng.usize(..50) == 0 => receipts.discarded += 1,
                    _ => receipts.handed += 1,
                }
            }
        }
    }

    /// The messages in the lane, if its client gives receipts there.
    fn exactly_unread(&self, features: Features) -> Option<u64> {
        let is_exact = self.lane.is_some()
            && self.descriptor_from.is_none()
            && features.contains(Features::RECEIPTS);
        is_exact.then(|| {
            let frames = self.to_client.iter().skip(usize::from(!self.reader.has_greeting));
            frames.flat_map(|packet| frames_in(packet, Dialect::Long)).filter(is_message).count()
                as u64
        })
    }
}

/// For a connection that has just ended. Gives what was counted exactly.
pub fn check_unread(peer: &Peer<FakeSocket>) -> [u64; 2] {
    let (counts, wire) = (peer.outbox.lock().counts(), peer.transport.0.borrow());
    let Some(unread) = wire.exactly_unread(peer.features()) else { return [0; 2] };
    let Receipts { expired, discarded, .. } = wire.reader.receipts;
    assert_eq!([counts.unread, counts.expired], [unread + discarded, expired]);
    [unread, expired]
}

/// Lag is never less than the time for which a message has lain unread, and is none if none has.
pub fn check_lag(peer: &Peer<FakeSocket>, now: Instant) {
    let mut outbox = peer.outbox.lock();
    outbox.look(&peer.transport);
    let wire = peer.transport.0.borrow();
    let Some(unread) = wire.exactly_unread(peer.features()).filter(|_| outbox.is_open()) else {
        return;
    };
    let in_lane = wire.written.iter().skip((wire.written.len() - wire.to_client.len()).max(1));
    let has_message =
        |(_, packet): &&(_, Vec<u8>)| frames_in(packet, Dialect::Long).iter().any(is_message);
    let lain = in_lane.filter(has_message).map(|&(at, _)| now - at).max();
    assert!(outbox.lag(now) >= lain.unwrap_or_default());
    assert!(unread > 0 || outbox.lag(now) == outbox.backlog().lag(now));
    assert!(unread > 0 || !outbox.is_idle() || outbox.lag(now) == Duration::ZERO);
}

pub fn is_message(frame: &Frame<'_>) -> bool {
    !frame.method.is_empty() && !frame.is_for_broker()
}
