//! Several messages in one packet.

use std::sync::Arc;

use fims_os::guest::Entry;
use fims_wire::Dialect;
use fims_wire::extension::Features;

use super::{Session, frames_for};
use crate::deadline::Deadline;
use crate::transport::Connection;
use crate::{Error, Message};

/// A packet leaves when it has reached this size.
const BATCH_BYTES: usize = 60 * 1024;

/// What is gathered belongs to one connection, so that no stale command leaves on the next.
pub struct Batcher {
    pub connection: Arc<Connection>,
    packet: Vec<u8>,
    /// Zero where every message must leave at once.
    packet_bytes_max: usize,
}

impl Batcher {
    pub fn new(session: &Session) -> Self {
        let connection = session.connection();
        let is_granted = connection.negotiated.features.contains(Features::BATCH);
        let packet_bytes_max = match (is_granted, connection.has_lane()) {
            (false, _) => 0,
            (true, false) => connection.negotiated.message_bytes_max,
            (true, true) => {
                connection.negotiated.message_bytes_max.min(fims_lane::GATHER_BYTES_MAX)
            }
        };
        Self { connection, packet: Vec::new(), packet_bytes_max }
    }

    /// After an error the message is neither sent nor gathered. The deadline is asked for only
    /// when a packet is to leave, as that may read the clock.
    #[inline(always)]
    pub fn send(
        &mut self,
        session: &Session,
        message: &Message<'_>,
        deadline: impl FnOnce() -> Deadline,
    ) -> Result<(), Error> {
        let frame = message.signed(&session.options.process_name)?;
        let frame_bytes = frame.encoded_len(Dialect::Long) + session.encryptor.overhead_bytes();
        if self.packet.len() + frame_bytes < BATCH_BYTES.min(self.packet_bytes_max)
            && !self.connection.is_down()
            && message.expires_at.is_none()
        {
            session.encryptor.append(frame, &mut self.packet)
        } else {
            self.send_with(session, *message, frame_bytes, deadline())
        }
    }

    pub fn flush(&mut self, session: &Session, deadline: Deadline) -> Result<(), Error> {
        session.fork.check()?;
        if self.packet.is_empty() {
            return Ok(());
        }
        let (_entry, frames) = (Entry::begin(), frames_for(&self.connection, &self.packet));
        self.conclude(self.connection.send(&[&self.packet], frames, deadline))
    }

    pub fn is_empty(&self) -> bool {
        self.packet.is_empty()
    }

    pub fn clear(&mut self) {
        self.packet.clear();
    }

    /// The message that fills a packet need not be copied into it.
    #[cold]
    #[inline(never)]
    fn send_with(
        &mut self,
        session: &Session,
        message: Message<'_>,
        frame_bytes: usize,
        deadline: Deadline,
    ) -> Result<(), Error> {
        if self.packet.len() + frame_bytes > self.packet_bytes_max || message.expires_at.is_some() {
            self.flush(session, deadline)?;
        }
        if self.packet.is_empty() && self.connection.is_down() {
            *self = Self::new(session);
        }
        self.conclude(session.send(&self.connection, &self.packet, &message, deadline))
    }

    fn conclude(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        if let Ok(()) | Err(Error::Disconnected | Error::Closed) = outcome {
            self.clear();
        }
        outcome
    }
}
