//! Whether lossless senders wait for a subscriber, which they do only while it reads.
//!
//! A full socket reports room only when it is three quarters empty, which takes a slow reader longer
//! than a sender is held. So writes alone do not show progress, and the transport is asked.

use std::time::Instant;

use super::Outbox;
use crate::types::{Settings, Transport};

#[derive(Default)]
pub struct Congestion {
    /// A sender has waited here in vain, so none waits until the subscriber reads again.
    pub is_stalled: bool,
    /// Workers that hold a sender back for this subscriber.
    pub waiting_workers: Vec<usize>,
    pub(super) progress: Option<Progress>,
}

/// What the last look found.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub written: u64,
    pub unread_bytes: usize,
    /// When a look last found that it had read, or else when the first was taken.
    pub seen_at: Instant,
}

impl Outbox {
    /// Whether lossless senders should wait for this subscriber.
    pub fn is_congested(&self, settings: &Settings) -> bool {
        !self.congestion.is_stalled && self.backlog.lossless_bytes() > settings.backlog_bytes / 2
    }

    /// Gives when the subscriber was last seen to read. One that has is no longer stalled.
    pub fn look_for_progress(&mut self, transport: &impl Transport, now: Instant) -> Instant {
        let (written, unread_bytes) = (self.counts.written, self.unread_measure(transport));
        let has_read = |last: &Progress| written > last.written || unread_bytes < last.unread_bytes;
        self.congestion.is_stalled &= !self.congestion.progress.as_ref().is_some_and(has_read);
        let seen_at = self
            .congestion
            .progress
            .filter(|last| !has_read(last))
            .map_or(now, |last| last.seen_at);
        self.congestion.progress = Some(Progress { written, unread_bytes, seen_at });
        seen_at
    }
}
