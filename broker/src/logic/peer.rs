//! What every worker may know of one connection.

use std::fmt;
use std::sync::{Arc, OnceLock};

use fims_wire::stats::{ClientStats, Inbound};

use super::outbox::Outbox;
use super::session::Interest;
use super::sync::{AtomicBool, AtomicU8, AtomicUsize, Mutex, Ordering};

/// More than a real program has, and it keeps the counters small.
const URIS_SHOWN_MAX: usize = 40;

const INPUT_ENDED: u8 = 1;
const INPUT_AWAITED: u8 = 2;

/// Who the kernel says connected.
#[derive(Clone, Copy, Debug, Default)]
pub struct Credentials {
    /// 0 if it is outside the broker's pid namespace.
    pub pid: u32,
    /// Its effective user.
    pub uid: u32,
    /// Its effective group.
    pub gid: u32,
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    ClosedByClient,
    BadGreeting,
    WrongVersion,
    BadName,
    HandshakeTimeout,
    TooManyConnections,
    UnreadAnswers,
    SocketError,
    Shutdown,
}

impl Reason {
    /// As logs and counters name it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClosedByClient => "closed-by-client",
            Self::BadGreeting => "bad-greeting",
            Self::WrongVersion => "wrong-version",
            Self::BadName => "bad-name",
            Self::HandshakeTimeout => "handshake-timeout",
            Self::TooManyConnections => "too-many-connections",
            Self::UnreadAnswers => "unread-answers",
            Self::SocketError => "socket-error",
            Self::Shutdown => "shutdown",
        }
    }
}

/// What the reading worker makes known.
#[derive(Default)]
pub struct Profile {
    pub inbound: Inbound,
    pub worker: usize,
    pub interests: Arc<[Interest]>,
    /// Some worker is reporting this client's malformed frames.
    pub is_watched: bool,
    /// The same for what it is denied.
    pub are_denials_watched: bool,
}

/// One connection.
pub struct Peer<S> {
    /// Closed when the peer is dropped.
    pub socket: S,
    pub(super) id: u64,
    /// Small, and unique among open connections.
    pub(super) slot: usize,
    pub(super) outbox: Mutex<Outbox>,
    pub(super) profile: Mutex<Profile>,
    /// The outbox's charge, readable without its lock.
    pub(super) backlog_bytes: AtomicUsize,
    pub(super) credentials: Credentials,
    /// Escaped, so that it is safe wherever it is shown.
    name: OnceLock<String>,
    input: AtomicU8,
    sends_batches: AtomicBool,
}

impl<S> Peer<S> {
    pub(super) fn new(socket: S, credentials: Credentials, id: u64, slot: usize) -> Self {
        Self {
            socket,
            id,
            slot,
            outbox: Mutex::new(Outbox::new()),
            profile: Mutex::new(Profile::default()),
            backlog_bytes: AtomicUsize::new(0),
            credentials,
            name: OnceLock::new(),
            input: AtomicU8::new(0),
            sends_batches: AtomicBool::new(false),
        }
    }

    /// Whether the client was granted `batch`, which its driver may read differently.
    pub fn sends_batches(&self) -> bool {
        self.sends_batches.load(Ordering::Relaxed)
    }

    pub(super) fn allow_batches(&self) {
        self.sends_batches.store(true, Ordering::Relaxed);
    }

    pub(super) fn set_name(&self, name: &[u8]) {
        self.name.get_or_init(|| name.escape_ascii().to_string());
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.name.get().map(String::as_str)
    }

    /// Takes a name that another broker should have escaped already.
    pub(super) fn restore_name(&self, name: String) {
        if name.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            self.name.get_or_init(|| name);
        } else {
            self.set_name(name.as_bytes());
        }
    }

    /// Records that all its frames are routed, and says whether the accepting worker waits for that.
    pub(super) fn end_input(&self) -> bool {
        self.input.fetch_or(INPUT_ENDED, Ordering::AcqRel) & INPUT_AWAITED != 0
    }

    /// Asks to be woken by [`end_input`](Self::end_input), and says whether that is still to come.
    pub(super) fn await_input(&self) -> bool {
        self.input.fetch_or(INPUT_AWAITED, Ordering::AcqRel) & INPUT_ENDED == 0
    }

    pub(super) fn has_input_ended(&self) -> bool {
        self.input.load(Ordering::Acquire) & INPUT_ENDED != 0
    }

    pub(super) fn stats(&self) -> ClientStats {
        let mut stats = ClientStats::default();
        stats.id = self.id;
        stats.name = self.name.get().cloned().unwrap_or_default();
        Credentials { pid: stats.pid, uid: stats.uid, gid: stats.gid } = self.credentials;
        let outbox = self.outbox.lock();
        (stats.outbound, stats.subscriptions) = (outbox.counts(), outbox.subscriptions);
        drop(outbox);
        let profile = self.profile.lock();
        (stats.inbound, stats.worker) = (profile.inbound, profile.worker);
        let shown = profile.interests.iter().take(URIS_SHOWN_MAX);
        stats.uris = shown.map(|interest| format!("/{}", interest.uri.escape_ascii())).collect();

        stats
    }
}

impl<S> fmt::Display for Peer<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.get() {
            Some(name) => write!(formatter, "\"{name}\" (pid {})", self.credentials.pid),
            None => write!(formatter, "an unnamed client (pid {})", self.credentials.pid),
        }
    }
}
