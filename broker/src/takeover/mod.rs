//! Brokers that replace one another and keep every connection, as `fims_server --takeover` does.
//!
//! A successor runs by its own [`Config`]. It refuses if that lacks the access rules, the legacy key,
//! an age limit or last values that the running broker has, unless [`Config::may_drop`] allows it.

mod omissions;
mod predecessor;
mod reload;
mod succession;
mod successor;

use std::os::fd::OwnedFd;

use tracing::warn;

pub use self::reload::{Reload, await_reloads};
pub use self::succession::{Commit, Succession};
pub use self::successor::{await_private_socket, take_over};
use crate::sys::Listener;
use crate::{Broker, Config, Error, driver};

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

/// Finds what would keep a broker from starting, or from taking over where one runs. It makes no
/// file and disturbs no broker.
pub fn check(config: &Config, succession: &Succession) -> Result<(), Error> {
    Broker::prepare(config)?;
    // A successor keeps the socket that it is handed.
    if !succession.socket_for(&config.socket).exists() {
        Listener::check(config)?;
    }
    driver::probe(config.io).map_err(|cause| Error::Driver { driver: config.io, cause })
}
