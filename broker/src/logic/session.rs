//! The reading side of one connection. One worker owns it at a time, which keeps its order.

use std::sync::Arc;
use std::time::Instant;

use fims_wire::extension::Features;
use fims_wire::subscription::Subscription;
use fims_wire::{Dialect, FIELD_BYTES_MAX, Greeting, LAYOUT_VERSION, uri};

use super::access::Permit;
use super::peer::{Peer, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    AwaitingGreeting,
    AwaitingName,
    Open,
    /// The handshake failed, so what follows means nothing.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Active,
    /// The driver has been asked to stop, and may still hand over packets.
    Stopping,
    Stopped,
    /// Everything is read. The session stays only to be written to during a shutdown.
    Ended,
}

/// A subscription under its canonical URI.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interest {
    pub uri: Box<[u8]>,
    pub pub_only: bool,
}

/// A lossless sender that is not being read.
pub struct Hold<S> {
    pub subscribers: Vec<Arc<Peer<S>>>,
    pub until: Instant,
}

pub struct Session<S> {
    pub peer: Arc<Peer<S>>,
    pub stage: Stage,
    pub reading: Reading,
    /// Unknown until a frame's lengths add up.
    pub dialect: Option<Dialect>,
    pub features: Features,
    /// What it subscribed to. Sorted, with each URI once.
    pub asked: Arc<[Interest]>,
    /// What the access rules leave of that, which is what the table has.
    pub interests: Arc<[Interest]>,
    /// Absent when there are no access rules.
    pub permit: Option<Permit>,
    pub hold: Option<Hold<S>>,
    pub moving_to: Option<usize>,
    pub opened_at: Instant,
    pub has_sent_frame: bool,
    /// What it has cost this worker lately, in small packets.
    pub work: u64,
}

impl<S> Session<S> {
    pub fn new(peer: Arc<Peer<S>>, now: Instant) -> Self {
        Self {
            peer,
            stage: Stage::AwaitingGreeting,
            reading: Reading::Stopped,
            dialect: None,
            features: Features::empty(),
            asked: Arc::default(),
            interests: Arc::default(),
            permit: None,
            hold: None,
            moving_to: None,
            opened_at: now,
            has_sent_frame: false,
            work: 0,
        }
    }

    pub fn allowed_interests(&self) -> Arc<[Interest]> {
        self.permit
            .as_ref()
            .map_or_else(|| self.asked.clone(), |permit| permit.narrow(&self.asked).into())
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

impl Interest {
    pub fn new(uri: &[u8], pub_only: bool) -> Self {
        Self { uri: uri::segments(uri).collect::<Vec<_>>().join(&b'/').into(), pub_only }
    }
}

pub fn interests_in<'a>(list: impl Iterator<Item = Subscription<'a>>) -> Vec<Interest> {
    sorted(list.map(|entry| Interest::new(entry.uri, entry.pub_only)).collect())
}

/// Of two entries for one URI, the one that hears more is kept.
pub fn sorted(mut interests: Vec<Interest>) -> Vec<Interest> {
    interests.sort_unstable();
    interests.dedup_by(|later, earlier| later.uri == earlier.uri);
    interests
}
