//! Making a lost connection again. The callers do the waiting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Session;
use super::handshake::NewConnection;
use super::retries::Retries;
use crate::cipher::Scheme;
use crate::deadline::Deadline;
use crate::logic::{Core, Restoration, read_subscription_answer};
use crate::transport::Connection;
use crate::{Error, Options};

pub struct Reconnector {
    retries: Retries,
    connected_at: Option<Instant>,
}

/// One try. It holds no part of the client, which can be dropped meanwhile.
pub struct Attempt {
    options: Options,
    scheme: Scheme,
    restoration: Restoration,
}

pub struct Restored {
    new: NewConnection,
    restoration: Restoration,
}

impl Attempt {
    pub fn new(session: &Session, core: &Core) -> Self {
        let (options, scheme) = (session.options.clone(), session.scheme.clone());
        Self { options, scheme, restoration: core.restoration() }
    }

    /// Blocks until there is a connection with the old subscriptions, or it is plain that there is none.
    pub fn run(mut self) -> Result<Restored, Error> {
        let mut new = NewConnection::open(&self.options, Deadline::Never)?;
        while let Some(packet) = self.restoration.packet(new.connection.negotiated) {
            // A receiver is told of it, and can go on only after a notice.
            let packet = packet.map_err(|lacking| Error::Refused(lacking.to_string()))?;
            let verdict = new.ask(&self.options, &packet, |answer| {
                read_subscription_answer(&self.scheme, answer.body)
            })?;
            match verdict {
                Ok(()) => break,
                Err(refusal) if self.restoration.withhold(&refusal) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(Restored { new, restoration: self.restoration })
    }
}

impl Restored {
    pub fn connection(&self) -> &Connection {
        &self.new.connection
    }
}

impl Reconnector {
    pub fn new() -> Self {
        Self { retries: Retries::new(), connected_at: None }
    }

    pub fn next_delay(&mut self) -> Duration {
        if let Some(connected_at) = self.connected_at.take() {
            self.retries.backoff.connection_lasted(connected_at.elapsed());
        }
        self.retries.backoff.next_delay()
    }

    /// Puts a new connection to use, or reports a failure if it differs from the last.
    pub fn conclude(
        &mut self,
        session: &Session,
        core: &mut Core,
        outcome: Result<Restored, Error>,
    ) {
        match outcome {
            _ if core.has_ended() => {}
            Ok(Restored { new: NewConnection { connection, early_packets, .. }, restoration }) => {
                log::info!("reconnected to {}", session.options.socket.display());
                core.reconnected(connection.negotiated, &restoration);
                early_packets.iter().for_each(|packet| core.take_packet(packet));
                session.connection.store(Arc::new(connection));
                self.connected_at = Some(Instant::now());
                self.retries.forget_failure();
            }
            Err(error) if !self.retries.is_new_failure(&error) => {}
            Err(error) => {
                log::warn!("not yet reconnected: {error}");
                // Waiting will not mend these.
                if let Error::Refused(_) | Error::LegacyKeyMismatch(_) = error {
                    core.queues.tell_all(&error);
                }
            }
        }
        session.follow_interruption(core);
    }
}
