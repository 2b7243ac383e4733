//! The reading side of one connection. One worker owns it at a time, which keeps its order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use fims_wire::{Dialect, FIELD_BYTES_MAX, Greeting, LAYOUT_VERSION};

use super::Peer;
use crate::types::{Permit, Reason, Stage, Subscription, Subscriptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Active,
    /// The driver has been asked to stop, and may still hand over packets.
    Stopping,
    Stopped,
    /// Everything is read. The session stays only to be written to during a shutdown.
    Ended,
}

/// A lossless sender that is not being read.
pub struct Hold<T> {
    /// By id.
    pub subscribers: BTreeMap<u64, Arc<Peer<T>>>,
    /// When to see whether they have read anything.
    pub until: Instant,
}

pub struct Session<T> {
    pub peer: Arc<Peer<T>>,
    pub stage: Stage,
    pub reading: Reading,
    /// Unknown until a frame's lengths add up.
    pub dialect: Option<Dialect>,
    /// What it subscribed to.
    pub asked: Subscriptions,
    /// What the access rules leave of that, which is what the table has.
    pub subscriptions: Subscriptions,
    /// Absent when there are no access rules.
    pub permit: Option<Permit>,
    pub hold: Option<Hold<T>>,
    pub moving_to: Option<usize>,
    /// When it was greeted or, until then, accepted. It moves on by any time in which the broker
    /// was not listening, so that deadlines count from it.
    pub opened_at: Instant,
    /// Its clocks stand still from then until a worker has it again.
    pub parked_at: Option<Instant>,
    pub has_sent_frame: bool,
    pub has_forked: bool,
    /// The last frame, if that gave a deadline for the next.
    pub deadline: Vec<u8>,
    /// When a bell last had its lane reviewed.
    pub review_asked_at: Option<Instant>,
    /// The driver has read its socket to the end, and what its lane holds is still to be read.
    pub has_socket_ended: bool,
    /// What it has cost this worker lately, in small packets.
    pub work: u64,
}

impl<T> Session<T> {
    pub fn new(peer: Arc<Peer<T>>, now: Instant) -> Self {
        Self {
            peer,
            stage: Stage::AwaitingGreeting,
            reading: Reading::Stopped,
            dialect: None,
            asked: Subscriptions::default(),
            subscriptions: Subscriptions::default(),
            permit: None,
            hold: None,
            moving_to: None,
            opened_at: now,
            parked_at: None,
            has_sent_frame: false,
            has_forked: false,
            deadline: Vec::new(),
            review_asked_at: None,
            has_socket_ended: false,
            work: 0,
        }
    }

    /// Gives back the time for which it was parked, if it was.
    pub fn unpark(&mut self, now: Instant) {
        if let Some(parked_for) = self.parked_at.take().map(|at| now.saturating_duration_since(at))
        {
            self.opened_at += parked_for;
            self.hold.iter_mut().for_each(|hold| hold.until += parked_for);
        }
    }

    #[inline]
    pub fn note_work(&mut self, packet_bytes: usize) {
        self.work += 1 + packet_bytes as u64 / 4096;
    }

    pub fn is_dormant(&self) -> bool {
        self.has_forked && self.peer.profile.lock().is_dormant
    }

    /// What the table should have. A dormant client is no responder, and takes no jobs.
    pub fn allowed_subscriptions(&self) -> Subscriptions {
        let allowed = self.narrow(&self.asked);
        if !self.is_dormant() {
            return allowed;
        }
        let ungrouped = allowed.iter().filter(|one| one.group.is_none());
        ungrouped.map(|one| Subscription { is_passive: true, ..one.clone() }).collect()
    }

    /// What the access rules leave of a list.
    pub fn narrow(&self, asked: &Subscriptions) -> Subscriptions {
        self.permit.as_ref().map_or_else(|| asked.clone(), |permit| permit.narrow(asked))
    }

    /// Takes the next packet of the handshake.
    pub fn shake_hands(&mut self, packet: &[u8]) -> Result<(), Reason> {
        self.stage = match self.stage {
            Stage::AwaitingGreeting => match Greeting::parse(packet) {
                Some(Greeting { layout_version: LAYOUT_VERSION, .. }) => Stage::AwaitingName,
                Some(_) => return Err(Reason::WrongVersion),
                None => return Err(Reason::BadGreeting),
            },
            Stage::AwaitingName if (1..=FIELD_BYTES_MAX).contains(&packet.len()) => {
                self.peer.set_name(packet);
                Stage::Open
            }
            Stage::AwaitingName => return Err(Reason::BadName),
            settled => settled,
        };
        Ok(())
    }
}
