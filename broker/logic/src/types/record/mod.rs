//! The hand-over format, which `docs/protocol.md` describes.
//!
//! It grows by fields. A reader skips those that it does not know and gives absent ones their
//! default, so a new field must be one that is safe to miss. An unknown record or extension is
//! refused, since a client would lose by it.

mod counters;
mod list;

use std::ops::Range;

use fims_wire::Dialect;
use fims_wire::extension::Features;
use fims_wire::stats::Inbound;
use serde::{Deserialize, Serialize};

pub use self::counters::{Counters, LastValues, Outbound};
pub use self::list::List;
use super::class::Class;
use super::reason::Reason;
use super::stage::Stage;

pub const VERSION: u32 = 2;

/// A line of JSON. Some are followed by raw bytes, and some come with descriptors.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    // From the new broker.
    Hello(Hello),
    Copy,
    Pause,
    Ready,

    // From the old one.
    Refused {
        why: String,
    },
    Offer(Offer),
    Opened {
        id: u64,
        pid: u32,
        uid: u32,
        gid: u32,
        /// If it has, the lane's memory and its room socket follow its socket.
        #[serde(default)]
        has_lane: bool,
        /// If it has, the channel that its descriptor is passed on comes last.
        #[serde(default, skip_serializing_if = "is_default")]
        has_descriptor: bool,
    },
    Closed {
        id: u64,
    },
    Subscribed {
        id: u64,
        dialect: Dialect,
        list: List,
    },
    /// For each class, the oldest frame that still waits.
    Drained {
        id: u64,
        oldest: [Option<u64>; 3],
    },
    /// The number, class and content of each.
    Queued {
        id: u64,
        frames: Vec<(u64, Class, Content)>,
        /// Of those that have terms of their own, the number and those terms as a frame has them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        terms: Vec<(u64, Vec<u8>)>,
    },
    /// Of the `pub`s in this range, the ones that still wait.
    Kept {
        id: u64,
        range: Range<u64>,
        numbers: Vec<u64>,
    },
    /// The keys of last values that have gone, or are about to be sent anew. They are the store's,
    /// or else those of the snapshot with this number.
    Forgotten {
        #[serde(skip_serializing_if = "Option::is_none")]
        snapshot: Option<u64>,
        keys: Vec<Vec<u8>>,
    },
    /// The snapshot with this number begins as a copy of an earlier one.
    Derived {
        snapshot: u64,
        base: u64,
    },
    /// The dialect, size and age in microseconds of each. They are for the store,
    /// or else for the snapshot with this number.
    Values {
        snapshot: Option<u64>,
        frames: Vec<(Dialect, u32, u64)>,
    },
    Copied,
    Answer {
        id: u64,
        before: u64,
        grants: String,
        size: u32,
        #[serde(default)]
        has_allowance: bool,
        /// If last values go before it.
        #[serde(skip_serializing_if = "Option::is_none")]
        snapshot: Option<Snapshot>,
    },
    Connection(Box<ConnectionState>),
    Totals(Box<Totals>),
    Commit,
}

impl Record {
    /// Whether a lane's descriptors come with it.
    pub fn has_lane(&self) -> bool {
        matches!(self, Self::Opened { has_lane: true, .. })
    }

    /// Whether a descriptor's channel comes with it.
    pub fn has_descriptor(&self) -> bool {
        matches!(self, Self::Opened { has_descriptor: true, .. })
    }

    /// How many raw bytes follow the line.
    pub fn raw_bytes(&self) -> u64 {
        match self {
            Self::Queued { frames, .. } => frames.iter().map(|(.., one)| one.size() as u64).sum(),
            Self::Values { frames, .. } => frames.iter().map(|&(_, size, _)| u64::from(size)).sum(),
            Self::Answer { size, .. } => (*size).into(),
            _ => 0,
        }
    }
}

/// A waiting frame's size and its age in microseconds, or where it has come already.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Own(u32, u64),
    /// Other backlogs may have it too.
    Shared(u32, u64),
    /// The one at this index among the shared ones of this round.
    Again(usize),
}

impl Content {
    /// How many raw bytes it has.
    pub fn size(self) -> usize {
        match self {
            Self::Own(size, _) | Self::Shared(size, _) => size as usize,
            Self::Again(_) => 0,
        }
    }
}

/// How far a client has come through the values of a snapshot.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub number: u64,
    /// The key to go on from, unless all have been written.
    pub next: Option<Vec<u8>>,
    /// How many values from there on have had their ages sent.
    pub announced: usize,
    /// What the client hears of the values, unless only those were sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<List>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub versions: Vec<u32>,
    pub supervisor: Option<String>,
    /// Release 0.1.1 does not, and refuses a field that it does not know.
    pub skips_unknown_fields: bool,
    /// Whether it knows [`Record::Derived`].
    pub derives_snapshots: bool,
}

/// A file's device and inode.
pub type FileIdentity = (u64, u64);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    pub version: u32,
    pub message_bytes_max: usize,
    /// Absent for a socket that somebody else made, which has no lock either.
    pub socket_file: Option<FileIdentity>,
    pub takeover_file: Option<FileIdentity>,
    pub watchdog_us: Option<u64>,
    /// The flags in force that a successor must not omit by mistake. Release 0.1.1 does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safeguards: Option<Vec<String>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConnectionState {
    pub id: u64,
    /// Absent if it has been accepted and not yet greeted.
    pub stage: Option<Stage>,
    pub name: Option<String>,
    pub age_ms: u64,
    pub worker: usize,
    pub has_sent_frame: bool,
    pub dialect: Option<Dialect>,
    pub features: String,
    /// Absent unless access rules have narrowed it.
    pub asked: Option<List>,
    pub hold: Option<Hold>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_forked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub is_dormant: bool,
    /// The `sub+deadline` frame that waits for its request, if any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deadline: Vec<u8>,
    pub inbound: Inbound,
    pub output: Output,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub subscribers: Vec<u64>,
    pub left_ms: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    /// These lag behind the connection's while the answer that grants them waits.
    pub features: String,
    pub position: u64,
    pub next_number: u64,
    pub is_stalled: bool,
    pub is_closed: bool,
    pub cut_off: Option<Reason>,
    pub outbound: Outbound,
    pub is_lagging: bool,
    /// If a sender has been held for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<Unread>,
    /// If it has been considered as a member of a queue group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pace: Option<Pace>,
    /// How many notices of no responder, of a denial and of a gap have only been counted.
    #[serde(skip_serializing_if = "is_default")]
    pub untold: [u64; 3],
}

impl Output {
    /// Leaves out what release 0.1.1 would refuse.
    pub fn omit_newer_fields(&mut self) {
        (self.unread, self.pace, self.untold) = Default::default();
        self.outbound.omit_newer_fields();
    }
}

/// The messages that have been written, and have not been seen to be read.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Unread {
    /// For each stretch of them, the messages and the charge before it, and its age in microseconds.
    pub marks: Vec<[u64; 3]>,
    /// Of all that has been written.
    pub charge: u64,
    /// How many there were at the last look, and how many had been written by then.
    pub seen: [u64; 2],
}

/// What was last seen of a group member's reading.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pace {
    pub unread: usize,
    /// How long it has not been seen to read.
    pub age_us: u64,
    pub picks: u32,
}

/// What was last seen of a subscriber's reading.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub written: u64,
    pub unread_bytes: usize,
    /// How long it has not been seen to read.
    pub age_ms: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub last_id: u64,
    /// Of the connections that have ended, but with all the bytes moved.
    pub counters: Counters,
    pub unheard: Vec<Unheard>,
    pub last_values: LastValues,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Unheard {
    /// Method, uri and process name.
    pub strings: [Vec<u8>; 3],
    pub pid: u32,
    pub count: u64,
    pub age_ms: u64,
}

/// What is wrong with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn require(condition: bool, otherwise: &'static str) -> Result<(), Invalid> {
    condition.then_some(()).ok_or(Invalid(otherwise))
}

/// A client relies on what it was granted, so none may be skipped.
pub fn features_in(list: &str) -> Result<Features, Invalid> {
    let is_known = |name: &str| !Features::from_list(name.as_bytes()).is_empty();
    require(
        list.split_terminator(',').all(is_known),
        "a client uses an extension that this broker lacks",
    )?;
    Ok(Features::from_list(list.as_bytes()))
}
