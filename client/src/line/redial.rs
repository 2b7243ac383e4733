//! Making a lost connection again. The callers do the waiting.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Dialled, Line, Link};
use crate::logic::{Backoff, Core, Scheme};
use crate::{Error, Options};

pub struct Redial {
    backoff: Backoff,
    connected_at: Option<Instant>,
    last_failure: String,
}

/// One try. It holds no part of the client, which can be dropped meanwhile.
pub struct Attempt {
    options: Options,
    scheme: Scheme,
    restoration: Option<Vec<u8>>,
}

pub struct Restored {
    dialled: Dialled,
    restoration: Option<Vec<u8>>,
}

impl Attempt {
    pub fn new(line: &Line, core: &Core) -> Self {
        let (options, scheme) = (line.options.clone(), line.scheme.clone());
        Self { options, scheme, restoration: core.restoration() }
    }

    /// Blocks until there is a connection with the old subscriptions, or it is plain that there is none.
    pub fn run(self) -> Result<Restored, Error> {
        let mut dialled = Dialled::new(&self.options)?;
        if let Some(packet) = &self.restoration {
            dialled
                .ask(&self.options, packet, |answer| self.scheme.read_verdict(answer.body))??;
        }
        Ok(Restored { dialled, restoration: self.restoration })
    }
}

impl Restored {
    pub fn link(&self) -> &Link {
        &self.dialled.link
    }
}

impl Redial {
    pub fn new() -> Self {
        let backoff = Backoff::new(RandomState::new().hash_one(std::process::id()));
        Self { backoff, connected_at: None, last_failure: String::new() }
    }

    pub fn next_delay(&mut self) -> Duration {
        if let Some(connected_at) = self.connected_at.take() {
            self.backoff.connection_lasted(connected_at.elapsed());
        }
        self.backoff.next_delay()
    }

    /// Puts a new connection to use, or reports a failure if it differs from the last.
    pub fn conclude(&mut self, line: &Line, core: &mut Core, outcome: Result<Restored, Error>) {
        match outcome {
            _ if core.is_closed() => {}
            Ok(Restored { dialled: Dialled { link, early_packets }, restoration }) => {
                log::info!("reconnected to {}", line.options.socket.display());
                core.reconnected(link.terms, restoration.as_deref());
                early_packets.iter().for_each(|packet| core.take_packet(packet));
                *line.link.write() = Arc::new(link);
                (self.connected_at, self.last_failure) = (Some(Instant::now()), String::new());
            }
            Err(error) if error.to_string() == self.last_failure => {}
            Err(error) => {
                self.last_failure = error.to_string();
                log::warn!("not yet reconnected: {error}");
                // Waiting will not mend these.
                if let Error::Refused(_) | Error::LegacyKeyMismatch(_) = error {
                    core.queues.tell_all(&error);
                }
            }
        }
    }
}
