//! The hand-over format, which `docs/takeover.md` describes. Later releases must read it, so a
//! change here, or to the names in the types that it uses, needs a new version.
#![allow(missing_docs)]

use fims_wire::extension::Features;
use fims_wire::stats::{Inbound, Outbound, Stats};
use serde::{Deserialize, Serialize};

use super::{Invalid, require};
use crate::logic::backlog::Class;
use crate::logic::peer::Reason;
use crate::logic::session::{Interest, Stage, sorted};

pub const VERSION: u32 = 1;

/// A line of JSON. Some are followed by raw bytes, and some come with descriptors.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    // From the new broker.
    Hello {
        versions: Vec<u32>,
        supervisor: Option<String>,
    },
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
    /// The number, class and size of each.
    Frames {
        id: u64,
        frames: Vec<(u64, Class, u32)>,
    },
    Copied,
    Answer {
        id: u64,
        before: u64,
        grants: String,
        size: u32,
    },
    Connection(Box<Connection>),
    Totals(Box<Totals>),
    Commit,
}

impl Record {
    /// How many raw bytes follow the line.
    pub fn raw_bytes(&self) -> u64 {
        match self {
            Self::Frames { frames, .. } => frames.iter().map(|&(.., size)| u64::from(size)).sum(),
            Self::Answer { size, .. } => (*size).into(),
            _ => 0,
        }
    }
}

/// A file's device and inode.
pub type FileIdentity = (u64, u64);

#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub version: u32,
    pub message_bytes_max: usize,
    /// Absent for a socket that somebody else made, which has no lock either.
    pub socket_file: Option<FileIdentity>,
    pub takeover_file: Option<FileIdentity>,
    pub watchdog_us: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Connection {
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
    pub inbound: Inbound,
    pub output: Output,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hold {
    pub subscribers: Vec<u64>,
    pub left_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    /// These lag behind the connection's while the answer that grants them waits.
    pub features: String,
    pub position: u64,
    pub next_number: u64,
    pub is_stalled: bool,
    pub is_closed: bool,
    pub cut_off: Option<Reason>,
    pub outbound: Outbound,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Totals {
    pub last_id: u64,
    /// Of the connections that have ended, but with all the bytes moved.
    pub counters: Stats,
    pub unheard: Vec<Unheard>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unheard {
    /// Method, uri and process name.
    pub strings: [Vec<u8>; 3],
    pub pid: u32,
    pub count: u64,
    pub age_ms: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Long,
    Short,
}

impl From<fims_wire::Dialect> for Dialect {
    fn from(dialect: fims_wire::Dialect) -> Self {
        match dialect {
            fims_wire::Dialect::Long => Self::Long,
            fims_wire::Dialect::Short => Self::Short,
        }
    }
}

impl From<Dialect> for fims_wire::Dialect {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Long => Self::Long,
            Dialect::Short => Self::Short,
        }
    }
}

/// Subscriptions: each a URI, and whether it hears only `pub`s.
#[derive(Debug, Serialize, Deserialize)]
pub struct List(Vec<(String, bool)>);

impl List {
    pub(super) fn new(interests: &[Interest]) -> Self {
        let entry =
            |one: &Interest| (format!("/{}", String::from_utf8_lossy(&one.uri)), one.pub_only);
        Self(interests.iter().map(entry).collect())
    }

    pub(super) fn interests(&self) -> Result<Vec<Interest>, Invalid> {
        // The table recurses once for each segment.
        let is_shallow = |uri: &str| {
            fims_wire::uri::segments(uri.as_bytes()).count() <= fims_wire::FIELD_BYTES_MAX
        };
        require(self.0.iter().all(|(uri, _)| is_shallow(uri)), "a subscription is too long")?;
        Ok(sorted(
            self.0.iter().map(|(uri, pub_only)| Interest::new(uri.as_bytes(), *pub_only)).collect(),
        ))
    }
}

/// A client relies on what it was granted, so none may be passed over.
pub(in crate::logic) fn features_in(list: &str) -> Result<Features, Invalid> {
    let is_known = |name: &str| !Features::from_list(name.as_bytes()).is_empty();
    require(
        list.split_terminator(',').all(is_known),
        "a client uses an extension that this broker lacks",
    )?;
    Ok(Features::from_list(list.as_bytes()))
}
