//! Packets that have been read, sorted into messages and the broker's own frames. No I/O.
//!
//! The broker's frames each have a packet to themselves, and its answers come in the order of the
//! requests. Messages that arrive while an answer is awaited are set aside, never dropped.

use std::collections::VecDeque;
use std::ops::Range;

use fims_wire::{Dialect, Frame, extension};

use crate::Error;

/// Several times what a broker holds for a subscriber by default.
const SET_ASIDE_BYTES_MAX: usize = 64 << 20;

/// What a packet that is set aside costs beyond its bytes.
const PACKET_OVERHEAD_BYTES: usize = 64;

pub struct Inbox {
    buffer: Vec<u8>,
    /// The frames in `buffer` that have not been handed out.
    unread: Range<usize>,
    set_aside: VecDeque<Box<[u8]>>,
    set_aside_bytes: usize,
    /// Requests whose answers have not come. All but the one being awaited were given up.
    answers_owed: usize,
}

impl Inbox {
    pub fn new(packet_bytes_max: usize) -> Self {
        Self {
            buffer: vec![0; packet_bytes_max],
            unread: 0..0,
            set_aside: VecDeque::new(),
            set_aside_bytes: 0,
            answers_owed: 0,
        }
    }

    /// Where the next packet is to be read to.
    pub fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    #[inline]
    pub fn has_message(&self) -> bool {
        !self.unread.is_empty()
    }

    #[inline(always)]
    pub fn next_message(&mut self) -> Result<Frame<'_>, Error> {
        let Range { start, end } = std::mem::take(&mut self.unread);
        let (frame, after) = Frame::split_first(&self.buffer[start..end], Dialect::Long)?;
        self.unread = end - after.len()..end;
        Ok(frame)
    }

    /// Moves the oldest packet that was set aside into the buffer, and gives its length.
    pub fn restore(&mut self) -> Option<usize> {
        let packet = self.set_aside.pop_front()?;
        self.set_aside_bytes -= packet.len() + PACKET_OVERHEAD_BYTES;
        self.buffer[..packet.len()].copy_from_slice(&packet);
        Some(packet.len())
    }

    /// Takes the packet in the buffer while no answer is awaited. A notice comes back as an error.
    pub fn take_packet(&mut self, bytes: usize) -> Result<(), Error> {
        let (first, _) = Frame::split_first(&self.buffer[..bytes], Dialect::Long)?;
        match first.method {
            extension::GAP => Err(extension::parse_gap(first.body)
                .map_or(Error::BadAnswer, |shed| Error::Gap { shed })),
            extension::NO_RESPONDERS => {
                Err(Error::NoResponders { uri: first.uri.into(), replyto: first.replyto.into() })
            }
            _ if is_answer(&first) => {
                self.answers_owed = self.answers_owed.saturating_sub(is_last_part(&first).into());
                Ok(())
            }
            _ => {
                self.unread = 0..bytes;
                Ok(())
            }
        }
    }

    /// Notes that a request has been sent, and frees the buffer for its answer.
    pub fn expect_answer(&mut self) {
        self.answers_owed += 1;
        let unread = std::mem::take(&mut self.unread);
        if !unread.is_empty() {
            self.set_aside_bytes += unread.len() + PACKET_OVERHEAD_BYTES;
            self.set_aside.push_front(self.buffer[unread].into());
        }
    }

    pub fn is_full(&self) -> bool {
        self.set_aside_bytes > SET_ASIDE_BYTES_MAX
    }

    /// Takes the packet in the buffer while an answer is awaited, and gives it if it is part of that.
    pub fn take_while_awaiting(&mut self, bytes: usize) -> Option<Frame<'_>> {
        let packet = &self.buffer[..bytes];
        let Some(answer) = Frame::parse(packet, Dialect::Long).ok().filter(is_answer) else {
            self.set_aside_bytes += bytes + PACKET_OVERHEAD_BYTES;
            self.set_aside.push_back(packet.into());
            return None;
        };
        let is_ours = self.answers_owed == 1;
        self.answers_owed = self.answers_owed.saturating_sub(is_last_part(&answer).into());
        is_ours.then_some(answer)
    }
}

fn is_answer(frame: &Frame<'_>) -> bool {
    matches!(frame.method, [] | extension::NEGOTIATE | extension::FLUSH | extension::STATS)
}

pub fn is_last_part(answer: &Frame<'_>) -> bool {
    (answer.method, answer.uri) != (extension::STATS, extension::STATS_CONTINUES)
}
