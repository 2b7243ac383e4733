//! An outbox as a hand-over carries it.

use std::time::{Duration, Instant};

use fims_wire::extension::Features;

use super::Outbox;
use super::congestion::Progress;
use super::standing::Pace;
use super::unread::Unread;
use super::writing::Told;
use crate::peer::backlog::Backlog;
use crate::types::Transport;
use crate::types::record::{self, Invalid, Output, require};

impl Outbox {
    /// Only for a hand-over, since nothing done to it is counted.
    pub fn backlog_to_transfer(&mut self) -> &mut Backlog {
        &mut self.backlog
    }

    pub fn describe(&self, now: Instant) -> Output {
        let (position, next_number) = self.backlog.span();
        Output {
            features: self.features.to_list(),
            position,
            next_number,
            is_stalled: self.congestion.is_stalled,
            is_closed: self.is_closed,
            cut_off: self.cut_off,
            outbound: self.counts().into(),
            is_lagging: self.reported.is_lagging,
            unread: Some(self.writing.unread.describe(now)),
            pace: self.pace.as_ref().map(|pace| pace.describe(now)),
            untold: self.untold,
            progress: self.congestion.progress.map(
                |Progress { written, unread_bytes, seen_at }| {
                    let age_ms = now.saturating_duration_since(seen_at).as_millis() as u64;
                    record::Progress { written, unread_bytes, age_ms }
                },
            ),
        }
    }

    /// The frames and answers must be in the backlog already.
    pub fn restore(
        &mut self,
        output: Output,
        transport: &impl Transport,
        now: Instant,
    ) -> Result<(), Invalid> {
        if output.outbound.queued != self.backlog.frames() as u64 {
            return Err(Invalid("a backlog has not come whole"));
        }
        self.backlog.restore_span(output.position, output.next_number)?;
        self.features = record::features_in(&output.features)?;
        (self.congestion.is_stalled, self.is_closed) = (output.is_stalled, output.is_closed);
        (self.cut_off, self.counts) = (output.cut_off, output.outbound.into());
        let skipped = self.counts.unread.saturating_add(self.counts.expired);
        require(skipped <= self.counts.written, "more are unread than were written")?;
        (self.reported.is_lagging, self.reported.skipped) = (output.is_lagging, skipped);
        self.writing.unread = Unread::restore(output.unread, self.counts.written, now)?;
        if self.features.intersects(Features::EXPIRY | Features::JOBS)
            && transport.descriptor().is_none()
        {
            self.writing.told = Told::Unknown;
        }
        self.pace = output.pace.map(|pace| Pace::restore(pace, now).into());
        self.untold = output.untold.map(|count| count.min(u64::MAX / 2));
        self.congestion.progress =
            output.progress.map(|record::Progress { written, unread_bytes, age_ms }| {
                let seen_at = now.checked_sub(Duration::from_millis(age_ms)).unwrap_or(now);
                Progress { written, unread_bytes, seen_at }
            });
        Ok(())
    }
}
