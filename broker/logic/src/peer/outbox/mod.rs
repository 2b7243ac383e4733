//! The writing side of one connection. Any worker may use it, under its lock.
//!
//! Frames go straight into the transport while the backlog is idle, and behind the backlog
//! otherwise. Each one is counted on the way in, and then as written, queued or shed.

mod congestion;
mod drain;
mod messages;
mod notices;
mod redirection;
mod review;
mod snapshot;
mod standing;
mod transfer;
mod unread;
mod window;
mod writing;

use std::io;
use std::time::Instant;

use fims_wire::Dialect;
use fims_wire::extension::Features;
use fims_wire::stats::{Outbound, Shed};

use self::congestion::Congestion;
pub use self::drain::Drain;
pub use self::messages::{Copies, Run};
pub use self::notices::Notice;
pub use self::review::Review;
use self::standing::Pace;
pub use self::standing::Standing;
use self::writing::Writing;
use super::backlog::{Backlog, Limit};
use crate::types::{Answer, Packets, Reason, Settings, Stop, Transport, Writer};

/// A larger packet needs contiguous kernel memory, and is no faster.
const GATHER_BYTES_MAX: usize = 128 * 1024;

/// A client that leaves more than this of the broker's answers unread is cut off.
const ANSWER_BYTES_MAX: usize = 8 << 20;

/// The same, while backlogs are over their total limit.
const ANSWER_BYTES_MAX_UNDER_PRESSURE: usize = 4096;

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
    pub review: Review,
    writing: Writing,
    /// By [`Notice`], how many have only been counted.
    untold: [u64; 3],
    /// Where the last review found the lane, and since when.
    lane_seen: Option<([u64; 2], Instant)>,
    /// Once it has been considered as a member of a queue group.
    pace: Option<Box<Pace>>,
}

/// What the log has said of a subscriber, and has yet to take back.
#[derive(Default)]
pub struct Reported {
    pub is_losing: bool,
    pub is_lagging: bool,
    /// How many written messages it had skipped or discarded by the last review.
    pub skipped: u64,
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
            review: Review::Needless,
            writing: Writing::default(),
            untold: [0; 3],
            lane_seen: None,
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

    /// What was shed, or skipped by the client, while that was there to miss it.
    pub fn lost(&self) -> u64 {
        let shed = &self.counts.shed;
        shed.total() - shed.disconnected - shed.shutdown + self.reported.skipped
    }

    /// Writes or queues a packet of the broker's own.
    pub fn answer<T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        answer: Answer,
    ) {
        // Messages to a descriptor go another way, and need not be waited for.
        let is_next =
            self.is_idle() || transport.descriptor().is_some() && !self.has_answers_to_write();
        if !self.is_closed && is_next && write_answer(writer, transport, &answer).is_none() {
            self.features |= answer.grants;
        } else {
            self.queue_answer(answer);
        }
    }

    /// Leaves the writing of one to the backlog's drainer.
    pub fn queue_answer(&mut self, answer: Answer) {
        if self.backlog.answer_bytes() > ANSWER_BYTES_MAX {
            self.cut_off_for(Reason::UnreadAnswers);
        } else if !self.is_closed {
            self.backlog.push_answer(answer);
        }
    }

    /// Writes an answer that comes with a lane, or else does nothing. It never waits in a backlog.
    pub fn answer_with_lane(
        &mut self,
        transport: &impl Transport,
        answer: Answer,
    ) -> io::Result<()> {
        if self.is_closed || !self.is_idle() || transport.descriptor().is_some() {
            return Err(io::Error::other("messages are waiting for this client"));
        }
        transport.open_lane(&answer.bytes).map(|()| self.features |= answer.grants)
    }

    /// Applies the deadlines and the age limits.
    pub fn shed_old(&mut self, settings: &Settings, now: Instant) {
        if let Some(age_max) = settings.pub_age_max {
            self.counts.shed.pub_too_old += self.backlog.shed_old_pubs(age_max, now);
        }
        if let Some(age_max) = settings.command_age_max {
            self.counts.shed.command_too_old += self.backlog.shed_old_commands(age_max, now);
        }
        self.counts.shed.timed_out += self.backlog.shed_timed_out(settings.moment(now));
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
        if transport.descriptor().is_some() {
            0
        } else if let Some(lane) = transport.lane() {
            lane.gather_bytes_max().min(settings.message_bytes_max)
        } else if self.features.contains(Features::BATCH) {
            GATHER_BYTES_MAX.min(settings.message_bytes_max)
        } else {
            0
        }
    }
}

fn write_answer<T>(writer: &mut impl Writer<T>, transport: &T, answer: &Answer) -> Option<Stop> {
    writer.write(transport, &Packets::own(&answer.bytes)).stop
}
