use std::env::var_os;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use fims_os::key_file::find_legacy;
use fims_wire::extension::{Features, ON_DEMAND};
use fims_wire::{DEFAULT_SOCKET, SOCKET_VARIABLE, legacy, seal};

/// How to connect.
///
/// ```no_run
/// # use fims_client::{Features, Options};
/// let client = Options::new("ess_controller").features(Features::BATCH).connect()?;
/// # Ok::<(), fims_client::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) process_name: Vec<u8>,
    pub(crate) socket: PathBuf,
    pub(crate) features: Features,
    pub(crate) wants_lane: bool,
    pub(crate) answer_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) send_timeout: Option<Duration>,
    pub(crate) busy_poll: Duration,
    pub(crate) reconnects: bool,
    pub(crate) is_drop_in: bool,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) legacy_key_file: Option<PathBuf>,
}

impl Options {
    /// The process name, of 1 to 255 bytes, goes into every message and into the broker's log.
    pub fn new(process_name: impl AsRef<[u8]>) -> Self {
        Self {
            process_name: process_name.as_ref().to_vec(),
            socket: var_os(SOCKET_VARIABLE)
                .and_then(named)
                .unwrap_or_else(|| DEFAULT_SOCKET.into()),
            features: Features::GAP
                | Features::NO_RESPONDERS
                | Features::DENIED
                | Features::FLUSH
                | Features::EXPIRY
                | Features::RECEIPTS
                | Features::JOBS
                | Features::REVOKED
                | ON_DEMAND,
            wants_lane: !is_lane_off(),
            answer_timeout: Duration::from_secs(5),
            connect_timeout: Duration::ZERO,
            send_timeout: None,
            busy_poll: Duration::ZERO,
            reconnects: true,
            is_drop_in: false,
            key_file: var_os(seal::KEY_FILE_VARIABLE).and_then(named),
            legacy_key_file: find_legacy(var_os(legacy::KEY_FILE_VARIABLE)),
        }
    }

    /// The broker's socket. By default it is `FIMS_SOCKET`, or else where the original listens.
    pub fn socket(self, socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into(), ..self }
    }

    /// Asks for these extensions too. By default all are but `BATCH`, `LOSSLESS` and `STATS`.
    /// A blocking client has one stream for all its subscriptions, and so never asks for `JOBS`.
    /// A broker that lacks some grants fewer, which [`features`](crate::Sender::features) shows.
    pub fn features(self, features: Features) -> Self {
        Self { features: self.features | features, ..self }
    }

    /// Does not ask for these extensions.
    pub fn without_features(self, features: Features) -> Self {
        Self { features: self.features - features, ..self }
    }

    /// Whether to ask for a lane, so that messages go through shared memory instead of the socket.
    /// It does by default, and never with `FIMS_LANE=off`. Where the broker grants none, the client
    /// works on its socket. A program that sends once and exits is quicker without.
    pub fn lane(self, wants_lane: bool) -> Self {
        Self { wants_lane: wants_lane && !is_lane_off(), ..self }
    }

    /// How long the broker has for each answer of its own, the greeting too. Five seconds by
    /// default. A `lossless` sender should allow for being held back.
    pub fn answer_timeout(self, answer_timeout: Duration) -> Self {
        Self { answer_timeout, ..self }
    }

    /// Keeps trying the first connection for this long, as when the broker may start later, and
    /// then fails with the last attempt's error. By default, or with zero, it is tried once.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// How long one call may wait for a broker that is not reading, before it fails with
    /// [`Full`](crate::Error::Full). It covers sends, replies, requests and batches. By default
    /// there is no limit. A `lossless` sender should allow for being held back.
    pub fn send_timeout(self, send_timeout: Duration) -> Self {
        Self { send_timeout: Some(send_timeout), ..self }
    }

    /// How long a blocking client keeps looking for a packet before it sleeps, which trades a core
    /// for latency. Zero by default, when a client with a lane looks only for as long as that pays.
    pub fn busy_poll(self, busy_poll: Duration) -> Self {
        Self { busy_poll, ..self }
    }

    /// Whether a lost connection is made again, with its subscriptions. It is by default, for as
    /// long as it takes: after 10 ms at first and then at least every second. A blocking client
    /// keeps a sleeping thread for that. The first connection has
    /// [`connect_timeout`](Self::connect_timeout) instead.
    pub fn reconnect(self, reconnects: bool) -> Self {
        Self { reconnects, ..self }
    }

    /// Seals every body with the first key in this file, and refuses all that its keys do not open.
    /// By default it is `FIMS_KEY_FILE`. An empty path means none.
    pub fn key_file(self, path: impl Into<PathBuf>) -> Self {
        Self { key_file: named(path.into().into()), ..self }
    }

    /// Encrypts as the original does. By default it is `FIMS_LEGACY_KEY_FILE`, or else the
    /// original's file if that exists. An empty path means none.
    pub fn legacy_key_file(self, path: impl Into<PathBuf>) -> Self {
        Self { legacy_key_file: named(path.into().into()), ..self }
    }
}

fn is_lane_off() -> bool {
    let is_off = |value: OsString| {
        ["off", "0", "no", "false"].iter().any(|no| value.eq_ignore_ascii_case(no))
    };
    var_os("FIMS_LANE").is_some_and(is_off)
}

fn named(path: OsString) -> Option<PathBuf> {
    (!path.is_empty()).then(|| path.into())
}
