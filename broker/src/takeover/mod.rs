//! Brokers that can replace one another, for `fims_server`. No promise covers this module; the
//! [format](fims_broker_logic::record) has its own.

mod predecessor;
mod succession;
mod successor;

use std::os::fd::OwnedFd;

use tracing::warn;

pub use self::succession::{Commit, Succession};
pub use self::successor::{await_private_socket, take_over};
use crate::sys::Listener;
use crate::{Broker, Config, Error};

/// Starts a broker that a later one can take over from, on an inherited socket if there is one.
pub fn start(
    config: &Config,
    socket: Option<OwnedFd>,
    succession: &Succession,
) -> Result<Broker, Error> {
    let mut broker = Broker::start_quietly(config, socket)?;
    let path = succession.socket_for(&broker.listener.path);
    let private = Listener::bind_private(&path)
        .and_then(|private| predecessor::await_successors(&mut broker, private, succession));
    if let Err(error) = &private {
        warn!(
            "takeovers are off, as {} cannot be used (--takeover-socket): {error}",
            path.display()
        );
    }
    broker.announce(private.ok())
}
