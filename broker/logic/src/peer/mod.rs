//! One client: what all workers know of it, its reading side and its writing side.

mod backlog;
mod outbox;
mod session;

use std::fmt;
use std::sync::OnceLock;

use fims_wire::extension::Features;
use fims_wire::stats::Inbound;

pub use self::backlog::{Backlog, Journal, Queued};
pub use self::outbox::{Copies, Drain, Notice, Outbox, Review, Run, Standing};
pub use self::session::{Hold, Reading, Session};
use crate::types::sync::{AtomicU8, AtomicU32, AtomicUsize, Mutex, Ordering};
use crate::types::{Credentials, Subscriptions, Transport};

const INPUT_ENDED: u8 = 1;
const INPUT_AWAITED: u8 = 2;
const LEFT: u8 = 4;

/// What the reading worker makes known.
#[derive(Default)]
pub struct Profile {
    pub inbound: Inbound,
    pub worker: usize,
    /// Those that are in the table.
    pub subscriptions: Subscriptions,
    /// It has forked, and no process that holds it uses it.
    pub is_dormant: bool,
    /// Some worker is reporting this client's malformed frames.
    pub are_malformed_watched: bool,
    /// The same for what it is denied.
    pub are_denials_watched: bool,
}

impl Profile {
    /// Frames of any kind that the access rules turned down.
    pub fn denials(&self) -> u64 {
        self.inbound.denied + self.inbound.control_denied
    }
}

/// One connection.
pub struct Peer<T> {
    /// Closed when the peer is dropped.
    pub transport: T,
    pub id: u64,
    /// Small, and unique among open connections.
    pub index: usize,
    pub outbox: Mutex<Outbox>,
    pub profile: Mutex<Profile>,
    /// The backlog's charge as if it shared no frame, readable without its lock.
    pub backlog_bytes: AtomicUsize,
    /// When it was last picked from a queue group, by the bus's count of picks.
    pub last_pick: AtomicUsize,
    pub credentials: Credentials,
    /// Escaped, so that it is safe wherever it is shown.
    name: OnceLock<String>,
    state: AtomicU8,
    features: AtomicU32,
}

impl<T> Peer<T> {
    pub fn new(transport: T, credentials: Credentials, id: u64, index: usize) -> Self {
        Self {
            transport,
            id,
            index,
            outbox: Mutex::new(Outbox::new()),
            profile: Mutex::new(Profile::default()),
            backlog_bytes: AtomicUsize::new(0),
            last_pick: AtomicUsize::new(0),
            credentials,
            name: OnceLock::new(),
            state: AtomicU8::new(0),
            features: AtomicU32::new(0),
        }
    }

    /// All that it has been granted, also by an answer that still waits.
    #[inline]
    pub fn features(&self) -> Features {
        Features::from_bits_retain(self.features.load(Ordering::Relaxed))
    }

    pub fn add_features(&self, features: Features) {
        self.features.fetch_or(features.bits(), Ordering::Relaxed);
    }

    pub fn set_name(&self, name: &[u8]) {
        self.name.get_or_init(|| name.escape_ascii().to_string());
    }

    pub fn name(&self) -> Option<&str> {
        self.name.get().map(String::as_str)
    }

    /// Takes a name that another broker should have escaped already.
    pub fn restore_name(&self, name: String) {
        if name.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            self.name.get_or_init(|| name);
        } else {
            self.set_name(name.as_bytes());
        }
    }

    /// Records that all its frames are routed, and says whether the accepting worker waits for that.
    pub fn end_input(&self) -> bool {
        self.state.fetch_or(INPUT_ENDED, Ordering::AcqRel) & INPUT_AWAITED != 0
    }

    /// Asks to be woken by [`end_input`](Self::end_input), and says whether that is still to come.
    pub fn await_input(&self) -> bool {
        self.state.fetch_or(INPUT_AWAITED, Ordering::AcqRel) & INPUT_ENDED == 0
    }

    pub fn has_input_ended(&self) -> bool {
        self.state.load(Ordering::Acquire) & INPUT_ENDED != 0
    }

    /// From now on its subscriptions match nothing, whether or not the table still has them.
    pub fn leave(&self) {
        self.state.fetch_or(LEFT, Ordering::AcqRel);
    }

    #[inline]
    pub fn has_left(&self) -> bool {
        self.state.load(Ordering::Acquire) & LEFT != 0
    }
}

impl<T: Transport> Peer<T> {
    #[inline]
    pub fn has_lane(&self) -> bool {
        self.transport.lane().is_some()
    }
}

impl<T> fmt::Display for Peer<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.get() {
            Some(name) => write!(formatter, "\"{name}\" (pid {})", self.credentials.pid),
            None => write!(formatter, "an unnamed client (pid {})", self.credentials.pid),
        }
    }
}
