//! Messages that have been written, and that the client's program has not had.
//!
//! The broker keeps no record of each. It leaves a mark now and then, which says when a stretch of
//! them came. A look at the client's receipts, or else at how full its transport is, then tells which
//! stretch it has reached.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fims_wire::extension::{Features, Receipts};

use super::Outbox;
use crate::types::Transport;
use crate::types::record::{self, Invalid, require};

/// A stretch lasts this long, or this fraction of the lag, by which that is then overstated at most.
const STRETCH_MIN: Duration = Duration::from_millis(20);
const STRETCH_DIVISOR: u32 = 64;

/// More than come between two looks at a client that keeps up, and than a day's lag needs.
const MARKS_USUAL: usize = 16;
const MARKS_MAX: usize = 4096;

#[derive(Clone, Copy)]
struct Mark {
    messages_before: u64,
    charge_before: u64,
    came_at: Instant,
}

#[derive(Default)]
pub struct Unread {
    marks: VecDeque<Mark>,
    /// Messages that come before then belong to the last mark.
    stretch_ends_at: Option<Instant>,
    /// What all messages so far have added to the transport's measure of the unread.
    pub(super) charge: u64,
    /// How many were unread at the last look, and how many had been written by then.
    seen: [u64; 2],
}

impl Unread {
    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// For a write of messages that came at this time. Says whether they begin a stretch.
    #[inline]
    pub fn note(&mut self, messages_before: u64, charge: usize, came_at: Instant) -> bool {
        let begins = self.stretch_ends_at.is_none_or(|end| came_at >= end);
        if begins {
            self.mark(messages_before, came_at);
        }
        self.charge += charge as u64;
        begins
    }

    /// The next messages may have come earlier than the last.
    pub fn end_stretch(&mut self) {
        self.stretch_ends_at = None;
    }

    pub fn forget(&mut self) {
        *self = Self { charge: self.charge, ..Self::default() };
    }

    #[cold]
    fn mark(&mut self, messages_before: u64, came_at: Instant) {
        self.stretch_ends_at = Some(came_at + stretch(self.lag(came_at)));
        if self.marks.len() < MARKS_MAX {
            self.marks.reserve(MARKS_USUAL.saturating_sub(self.marks.len()));
            self.marks.push_back(Mark { messages_before, charge_before: self.charge, came_at });
        }
    }

    fn lag(&self, now: Instant) -> Duration {
        let oldest = self.marks.iter().map(|mark| mark.came_at).min();
        oldest.map_or(Duration::ZERO, |oldest| now.saturating_duration_since(oldest))
    }

    /// How many of the last messages make up this much of the transport's measure.
    fn estimate(&self, written: u64, measure: u64) -> u64 {
        let (mut messages_end, mut charge_end) = (written, self.charge);
        for &Mark { messages_before, charge_before, .. } in self.marks.iter().rev() {
            let (left, charge) = (measure - (self.charge - charge_end), charge_end - charge_before);
            if left <= charge {
                let part = u128::from(messages_end - messages_before) * u128::from(left);
                return written - messages_end + part.div_ceil(charge.max(1).into()) as u64;
            }
            (messages_end, charge_end) = (messages_before, charge_before);
        }
        written - messages_end
    }

    /// The first `read` messages are read.
    fn pass(&mut self, read: u64, written: u64) {
        while self.marks.get(1).is_some_and(|next| next.messages_before <= read) {
            self.marks.pop_front();
        }
        if read == written {
            self.marks.clear();
            self.marks.shrink_to(MARKS_USUAL);
            self.end_stretch();
        }
    }

    pub fn describe(&self, now: Instant) -> record::Unread {
        let mark = |&Mark { messages_before, charge_before, came_at }| {
            [
                messages_before,
                charge_before,
                now.saturating_duration_since(came_at).as_micros() as u64,
            ]
        };
        let marks = self.marks.iter().map(mark).collect();
        record::Unread { marks, charge: self.charge, seen: self.seen }
    }

    /// Release 0.1.1 has no such record, and whatever it has left unread counts as one new message.
    pub fn restore(
        record: Option<record::Unread>,
        written: u64,
        now: Instant,
    ) -> Result<Self, Invalid> {
        let record::Unread { marks, charge, seen } = record.unwrap_or_else(|| {
            let marks = written.checked_sub(1).map(|before| [before, 0, 0]).into_iter().collect();
            record::Unread { marks, charge: 1, seen: [0, written] }
        });
        let is_sorted = |part: usize, end| marks.iter().map(|it| it[part]).chain([end]).is_sorted();
        require(
            is_sorted(0, written) && is_sorted(1, charge) && charge < u64::MAX / 2,
            "the marks of unread messages are out of order",
        )?;
        require([seen[0], seen[1], written].is_sorted(), "more are unread than were written")?;
        let mark = |[messages_before, charge_before, age_us]: [u64; 3]| {
            let came_at = now.checked_sub(Duration::from_micros(age_us)).unwrap_or(now);
            Mark { messages_before, charge_before, came_at }
        };
        Ok(Self { marks: marks.into_iter().map(mark).collect(), charge, seen, ..Self::default() })
    }
}

/// How long a stretch of messages lasts at this lag.
pub fn stretch(lag: Duration) -> Duration {
    STRETCH_MIN.max(lag / STRETCH_DIVISOR)
}

impl Outbox {
    /// Learns how far the client has read.
    pub fn look(&mut self, transport: &impl Transport) {
        if self.writing.unread.is_empty() || self.is_closed {
            return;
        }
        self.count_unread(transport);
    }

    /// The age of the oldest message that was unread at the last look, wherever it waits.
    pub fn lag(&self, now: Instant) -> Duration {
        self.backlog.lag(now).max(self.writing.unread.lag(now))
    }

    /// How many messages were unread at the last look, wherever they wait.
    pub fn unread_messages(&self) -> u64 {
        self.writing.unread.seen[0] + self.backlog.frames() as u64
    }

    /// Whether the count of what is unread is exact.
    pub fn has_lane_receipts(&self, transport: &impl Transport) -> bool {
        self.lane_receipts(transport).is_some()
    }

    /// Counts only grow, and never past what was written.
    pub fn take_receipts(&mut self, receipts: Receipts) {
        let counts = &mut self.counts;
        counts.expired = receipts.expired.min(counts.written - counts.unread).max(counts.expired);
        let mut most = counts.written - counts.expired;
        if receipts.discarded == Receipts::ALL_THE_REST {
            most = most.saturating_sub(receipts.handed);
            self.writing.unread.forget();
        }
        counts.unread = receipts.discarded.min(most).max(counts.unread);
    }

    /// The client has left, so what it has not read by now it never will.
    pub fn abandon_unread(&mut self, transport: &impl Transport) {
        let [unread_before, written_before] = self.writing.unread.seen;
        let (had_marks, marked) = (!self.writing.unread.is_empty(), self.marked_messages());
        let mut unread = self.count_unread(transport);
        if unread == 0
            && had_marks
            && !self.has_lane_receipts(transport)
            && transport.was_closed_unread()
        {
            // The kernel has dropped them, so the last look must do. If the client had read none of
            // the marked messages by then, it is taken to have read none since.
            let since = self.counts.written - written_before;
            unread = if unread_before > 0 && unread_before + since == marked {
                marked
            } else {
                unread_before.max(1)
            };
        }
        let counts = &mut self.counts;
        counts.unread = (counts.unread + unread).min(counts.written - counts.expired);
        self.writing.unread.forget();
    }

    /// A measure of what the program has not had. It falls whenever that reads.
    pub(super) fn unread_measure(&self, transport: &impl Transport) -> usize {
        match self.lane_receipts(transport) {
            Some(receipts) => self.counts.written.saturating_sub(receipts.settled()) as usize,
            None => transport.unread_bytes(),
        }
    }

    fn marked_messages(&self) -> u64 {
        let first = self.writing.unread.marks.front();
        first.map_or(0, |first| self.counts.written - first.messages_before)
    }

    fn count_unread(&mut self, transport: &impl Transport) -> u64 {
        let written = self.counts.written;
        let (unread, oldest_held) = match self.lane_receipts(transport) {
            Some(receipts) => {
                self.take_receipts(receipts);
                (written.saturating_sub(receipts.settled()), receipts.oldest_held)
            }
            None if self.writing.unread.is_empty() => (0, 0),
            None => (self.writing.unread.estimate(written, transport.unread_bytes() as u64), 0),
        };
        // A socket that has been closed shows nothing unread.
        if unread == 0 && transport.was_closed_unread() && !self.has_lane_receipts(transport) {
            return 0;
        }
        let read = oldest_held.wrapping_sub(1).min(written - unread);
        self.writing.unread.pass(if unread == 0 { written } else { read }, written);
        self.writing.unread.seen = [unread, written];
        unread
    }

    fn lane_receipts(&self, transport: &impl Transport) -> Option<Receipts> {
        let has_them =
            self.features.contains(Features::RECEIPTS) && transport.descriptor().is_none();
        transport.lane().filter(|_| has_them).map(|lane| lane.receipts())
    }
}
