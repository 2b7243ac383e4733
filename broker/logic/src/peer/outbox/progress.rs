//! Whether a subscriber is reading.
//!
//! A full socket reports room only when it is three quarters empty, which takes a slow reader longer
//! than a sender is held. So writes alone do not show progress, and the transport is asked.

use std::time::Instant;

use super::Outbox;
use crate::types::Transport;

/// What the last look found.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub written: u64,
    pub unread_bytes: usize,
    /// When a look last found that it had read, or else when the first was taken.
    pub seen_at: Instant,
}

impl Outbox {
    /// Gives when the subscriber was last seen to read. One that has is no longer stalled.
    pub fn look_for_progress(&mut self, transport: &impl Transport, now: Instant) -> Instant {
        let (written, unread_bytes) = (self.counts.written, transport.unread_bytes());
        let has_read = |last: &Progress| written > last.written || unread_bytes < last.unread_bytes;
        self.is_stalled &= !self.progress.as_ref().is_some_and(has_read);
        let seen_at = self.progress.filter(|last| !has_read(last)).map_or(now, |last| last.seen_at);
        self.progress = Some(Progress { written, unread_bytes, seen_at });
        seen_at
    }
}
