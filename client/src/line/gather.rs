//! Several messages in one packet.

use std::io::IoSlice;
use std::sync::Arc;

use fims_wire::Dialect;
use fims_wire::extension::Features;

use super::{Deadline, Line, Link};
use crate::{Error, Message};

/// A packet leaves when it has reached this size.
const BATCH_BYTES: usize = 60 * 1024;

/// What is gathered belongs to one connection, so that no stale command leaves on the next.
pub struct Gather {
    pub link: Arc<Link>,
    packet: Vec<u8>,
    /// Zero where every message must leave at once.
    packet_bytes_max: usize,
}

impl Gather {
    pub fn new(line: &Line) -> Self {
        let link = line.link();
        let is_granted = link.terms.features.contains(Features::BATCH);
        let packet_bytes_max = if is_granted { link.terms.message_bytes_max } else { 0 };
        Self { link, packet: Vec::new(), packet_bytes_max }
    }

    /// After an error the message is neither sent nor gathered.
    #[inline(always)]
    pub fn send(
        &mut self,
        line: &Line,
        message: &Message<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let frame = message.signed(&line.options.process_name)?;
        let frame_bytes = frame.encoded_len(Dialect::Long) + line.encryptor.overhead_bytes();
        if self.packet.len() + frame_bytes < BATCH_BYTES.min(self.packet_bytes_max)
            && !self.link.is_down()
        {
            line.encryptor.append(frame, &mut self.packet)
        } else {
            self.send_with(line, *message, frame_bytes, deadline)
        }
    }

    pub fn flush(&mut self, deadline: Deadline) -> Result<(), Error> {
        if self.packet.is_empty() {
            return Ok(());
        }
        self.conclude(self.link.send(&[IoSlice::new(&self.packet)], deadline))
    }

    /// The message that fills a packet need not be copied into it.
    #[cold]
    #[inline(never)]
    fn send_with(
        &mut self,
        line: &Line,
        message: Message<'_>,
        frame_bytes: usize,
        deadline: Deadline,
    ) -> Result<(), Error> {
        if self.packet.len() + frame_bytes > self.packet_bytes_max {
            self.flush(deadline)?;
        }
        if self.packet.is_empty() && self.link.is_down() {
            *self = Self::new(line);
        }
        self.conclude(line.send(&self.link, &self.packet, &message, deadline))
    }

    fn conclude(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        if let Ok(()) | Err(Error::Disconnected) = outcome {
            self.packet.clear();
        }
        outcome
    }
}
