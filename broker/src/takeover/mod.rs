//! Brokers that can replace one another, for `fims_server`. No promise covers this module; the
//! [format](crate::logic::handover::record) has its own.

mod predecessor;
mod successor;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

pub use self::successor::take_over;
use crate::driver::{Listener, beside};
use crate::{Broker, Config, Error};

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

/// Starts a broker that a later one can take over from, on an inherited socket if there is one.
pub fn start(
    config: &Config,
    socket: Option<OwnedFd>,
    succession: &Succession,
) -> Result<Broker, Error> {
    let mut broker = Broker::start_quietly(config, socket)?;
    let path = succession.socket_for(&broker.listener.path);
    let offered = Listener::bind_private(&path)
        .and_then(|private| predecessor::await_successors(&mut broker, private, succession));
    if let Err(error) = offered {
        warn!(
            "takeovers are off, as {} cannot be used (--takeover-socket): {error}",
            path.display()
        );
    }
    broker.announce();
    Ok(broker)
}

fn out_of_turn() -> io::Error {
    io::Error::other("a record came out of turn")
}
