//! What the two sides of a takeover have in common.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::sys::beside;

/// How a broker is reached by its successor, and what its supervisor needs of both.
#[derive(Clone)]
pub struct Succession {
    /// The private socket, if not the one beside the broker's.
    pub socket: Option<PathBuf>,
    /// Names the service that the process runs in. A successor must be in the same.
    pub supervisor: Option<String>,
    /// The supervisor's watchdog, which a successor learns only from its predecessor.
    pub watchdog: Option<Duration>,
    /// Called at COMMIT.
    pub on_commit: Arc<dyn Fn(Commit) + Send + Sync>,
}

/// This process's part in a takeover.
#[derive(Clone, Copy, Debug)]
pub enum Commit {
    /// It is about to serve.
    TookOver,
    /// It is about to stop.
    HandedOver {
        /// The successor, or 0 if it is in another pid namespace.
        pid: u32,
    },
}

impl Succession {
    /// The private socket of the broker that listens at `broker`.
    pub fn socket_for(&self, broker: &Path) -> PathBuf {
        self.socket.clone().unwrap_or_else(|| beside(broker, ".takeover"))
    }
}

pub fn out_of_turn() -> io::Error {
    io::Error::other("a record came out of turn")
}
