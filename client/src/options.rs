use std::path::PathBuf;
use std::time::Duration;

use fims_wire::extension::Features;
use fims_wire::{DEFAULT_SOCKET, SOCKET_VARIABLE};

use crate::{Client, Error};

/// How to connect.
///
/// ```no_run
/// # use fims_client::{Features, Options};
/// let client = Options::new("ess_controller").features(Features::BATCH | Features::GAP).connect()?;
/// # Ok::<(), fims_client::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) process_name: Vec<u8>,
    pub(crate) socket: PathBuf,
    pub(crate) features: Features,
    pub(crate) answer_timeout: Duration,
    pub(crate) busy_poll: Duration,
}

impl Options {
    /// The process name, of 1 to 255 bytes, goes into every message and into the broker's log.
    pub fn new(process_name: impl AsRef<[u8]>) -> Self {
        let socket = std::env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty());
        Self {
            process_name: process_name.as_ref().to_vec(),
            socket: socket.map_or_else(|| DEFAULT_SOCKET.into(), PathBuf::from),
            features: Features::empty(),
            answer_timeout: Duration::from_secs(5),
            busy_poll: Duration::ZERO,
        }
    }

    /// The broker's socket. By default it is `FIMS_SOCKET`, or else where the original listens.
    pub fn socket(self, socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into(), ..self }
    }

    /// Extensions to ask for; none by default. A broker that lacks them grants fewer, which
    /// [`Client::features`] shows.
    pub fn features(self, features: Features) -> Self {
        Self { features, ..self }
    }

    /// How long the broker has for each answer of its own, the greeting too. Five seconds by
    /// default. A `lossless` sender should allow for being held back.
    pub fn answer_timeout(self, answer_timeout: Duration) -> Self {
        Self { answer_timeout, ..self }
    }

    /// How long a receive keeps looking before it sleeps, which trades a core for latency. Zero by
    /// default.
    pub fn busy_poll(self, busy_poll: Duration) -> Self {
        Self { busy_poll, ..self }
    }

    /// Connects, and settles the features.
    pub fn connect(&self) -> Result<Client, Error> {
        Client::open(self)
    }
}
