//! The writing side of one connection. Any worker may use it, under its lock.
//!
//! Frames go straight into the transport while the backlog is idle, and behind the backlog
//! otherwise. Each one is counted on the way in, and then as written, queued or shed.

mod congestion;
mod drain;
mod snapshot;
mod standing;
mod transfer;

use std::io;
use std::time::Instant;

use fims_wire::extension::Features;
use fims_wire::stats::{Outbound, Shed};
use fims_wire::{Dialect, Frame};

use self::congestion::Congestion;
pub use self::drain::Drain;
use self::standing::Pace;
pub use self::standing::Standing;
use super::backlog::{self, Backlog, Limit, Queued};
use crate::types::{Answer, Class, Packets, Reason, Settings, Stop, Transport, Writer};

/// A larger packet needs contiguous kernel memory, and is no faster.
const GATHER_BYTES_MAX: usize = 128 * 1024;

/// A client that leaves more than this of the broker's answers unread is cut off.
const ANSWER_BYTES_MAX: usize = 8 << 20;

/// The same, while backlogs are over their total limit.
const ANSWER_BYTES_MAX_UNDER_PRESSURE: usize = 4096;

/// Frames that lie back to back, in the subscriber's dialect.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub bytes: &'a [u8],
    pub frames: u64,
    pub is_lossless: bool,
}

/// The copies made in one flush, by the address of the original, so that backlogs share them.
pub type Copies = foldhash::HashMap<usize, Queued>;

pub struct Outbox {
    pub dialect: Dialect,
    backlog: Backlog,
    features: Features,
    counts: Outbound,
    is_closed: bool,
    /// Why the broker wants rid of the client.
    pub cut_off: Option<Reason>,
    /// The counts have been added to the totals, and must not grow here any more.
    pub is_retired: bool,
    /// Some worker has taken on the backlog.
    pub is_draining: bool,
    pub congestion: Congestion,
    pub reported: Reported,
    /// Once it has been considered as a member of a queue group.
    pace: Option<Box<Pace>>,
}

/// What the log has said of a subscriber, and has yet to take back.
#[derive(Default)]
pub struct Reported {
    pub is_losing: bool,
    pub is_lagging: bool,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self {
            dialect: Dialect::Long,
            backlog: Backlog::default(),
            features: Features::empty(),
            counts: Outbound::default(),
            is_closed: false,
            cut_off: None,
            is_retired: false,
            is_draining: false,
            congestion: Congestion::default(),
            reported: Reported::default(),
            pace: None,
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.backlog.is_idle()
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// See [`Backlog::take_total_change`].
    pub fn take_total_change(&mut self) -> isize {
        self.backlog.take_total_change()
    }

    pub fn counts(&self) -> Outbound {
        let mut counts = self.counts;
        counts.queued = self.backlog.frames() as u64;
        counts.queued_bytes = self.backlog.bytes() as u64;
        counts
    }

    /// What was shed while the client was there to miss it.
    pub fn lost(&self) -> u64 {
        let shed = &self.counts.shed;
        shed.total() - shed.disconnected - shed.shutdown
    }

    pub fn deliver<'a, T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        runs: impl Iterator<Item = Run<'a>> + Clone,
        copies: &mut Copies,
        (settings, now): (&Settings, Instant),
    ) {
        let frames: u64 = runs.clone().map(|run| run.frames).sum();
        self.counts.deliveries += frames;
        let dialect = self.dialect;
        let one_by_one = runs.clone().flat_map(move |run| run.split(dialect));
        let (out, gather) = ((writer, transport), self.gather_bytes_max(transport, settings));
        let written = match (self.is_idle() && !self.is_closed, gather) {
            (true, 0) => self.write_directly(out, one_by_one.clone(), 0, settings),
            (true, _) => self.write_directly(out, runs, gather, settings),
            (false, _) => 0,
        };
        self.counts.written += written;
        if self.is_closed {
            self.counts.shed.disconnected += frames - written;
        } else if written < frames {
            // What is too old must not push out what is fresh.
            self.shed_old(settings, now);
            for frame in one_by_one.skip(written as usize) {
                self.queue(frame, copies, settings, now);
            }
        }
    }

    /// Writes or queues a packet of the broker's own.
    pub fn answer<T>(&mut self, (writer, transport): (&mut impl Writer<T>, &T), answer: Answer) {
        if self.is_closed {
            return;
        }
        if self.is_idle() && write_answer(writer, transport, &answer).is_none() {
            self.features |= answer.grants;
        } else if self.backlog.answer_bytes() > ANSWER_BYTES_MAX {
            self.cut_off_for(Reason::UnreadAnswers);
        } else {
            self.backlog.push_answer(answer);
        }
    }

    /// Writes an answer that comes with a lane, or else does nothing. It never waits in a backlog.
    pub fn answer_with_lane(
        &mut self,
        transport: &impl Transport,
        answer: Answer,
    ) -> io::Result<()> {
        if self.is_closed || !self.is_idle() {
            return Err(io::Error::other("messages are waiting for this client"));
        }
        transport.open_lane(&answer.bytes).map(|()| self.features |= answer.grants)
    }

    /// Applies the age limits.
    pub fn shed_old(&mut self, settings: &Settings, now: Instant) {
        if let Some(age_max) = settings.pub_age_max {
            self.counts.shed.pub_too_old += self.backlog.shed_old_pubs(age_max, now);
        }
        if let Some(age_max) = settings.command_age_max {
            self.counts.shed.command_too_old += self.backlog.shed_old_commands(age_max, now);
        }
    }

    /// Gives way to the limit on all backlogs together.
    pub fn trim_to(&mut self, bytes_max: usize) {
        self.counts.shed.total_backlog_full += self.backlog.shed_down_to(bytes_max, Limit::Total);
        if self.backlog.answer_bytes() > bytes_max.max(ANSWER_BYTES_MAX_UNDER_PRESSURE) {
            self.cut_off_for(Reason::UnreadAnswers);
        }
    }

    /// Writes nothing more, and counts what was waiting under the given reason.
    pub fn close(&mut self, reason: impl FnOnce(&mut Shed) -> &mut u64) {
        *reason(&mut self.counts.shed) += self.backlog.clear();
        self.is_closed = true;
    }

    pub fn cut_off_for(&mut self, reason: Reason) {
        self.cut_off.get_or_insert(reason);
        self.close(|shed| &mut shed.disconnected);
    }

    /// It is 0 where each frame needs a packet of its own.
    #[inline]
    fn gather_bytes_max(&self, transport: &impl Transport, settings: &Settings) -> usize {
        if let Some(lane) = transport.lane() {
            lane.gather_bytes_max().min(settings.message_bytes_max)
        } else if self.features.contains(Features::BATCH) {
            GATHER_BYTES_MAX.min(settings.message_bytes_max)
        } else {
            0
        }
    }

    /// Gives the number of frames written.
    fn write_directly<'a, T>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        runs: impl Iterator<Item = Run<'a>>,
        gather_bytes_max: usize,
        settings: &Settings,
    ) -> u64 {
        let mut packets = Packets::new(gather_bytes_max);
        let mut runs =
            runs.take_while(|run| run.bytes.len() <= settings.message_bytes_max).peekable();
        let mut frames = 0;
        while runs.peek().is_some() {
            packets.clear();
            while runs.next_if(|run| packets.push(run.bytes, run.frames)).is_some() {}
            let written = writer.write(transport, &packets);
            frames += packets.frames_in(written.packets);
            if let Some(stop) = written.stop {
                self.is_closed = stop == Stop::Gone;
                break;
            }
        }
        frames
    }

    fn queue(&mut self, frame: Run<'_>, copies: &mut Copies, settings: &Settings, now: Instant) {
        let is_lossless = frame.is_lossless && !self.congestion.is_stalled;
        if frame.bytes.len() > settings.message_bytes_max {
            self.backlog.push_gap();
            self.counts.shed.oversized += 1;
        } else if !is_lossless && backlog::charge(frame.bytes) > settings.backlog_bytes {
            // It could never fit, so it must not push others out first.
            self.backlog.push_gap();
            self.counts.shed.backlog_full += 1;
        } else {
            let copy = copies
                .entry(frame.bytes.as_ptr().addr())
                .or_insert_with(|| Queued::new(frame.bytes, self.dialect, now));
            let class = match (is_lossless, copy.is_pub()) {
                (true, _) => Class::Lossless,
                (false, true) => Class::Pub,
                (false, false) => Class::Command,
            };
            self.backlog.push(class, copy.clone());
            self.counts.shed.backlog_full +=
                self.backlog.shed_down_to(settings.backlog_bytes, Limit::Own);
        }
    }
}

impl<'a> Run<'a> {
    #[inline]
    fn split(mut self, dialect: Dialect) -> impl Iterator<Item = Run<'a>> + Clone {
        (1..=self.frames).rev().map(move |frames_left| {
            let after = match frames_left {
                1 => 0,
                _ => Frame::split_first(self.bytes, dialect).map_or(0, |(_, after)| after.len()),
            };
            let (bytes, rest) = self.bytes.split_at(self.bytes.len() - after);
            self.bytes = rest;
            Run { bytes, frames: 1, ..self }
        })
    }
}

fn write_answer<T>(writer: &mut impl Writer<T>, transport: &T, answer: &Answer) -> Option<Stop> {
    writer.write(transport, &Packets::single(&answer.bytes)).stop
}
