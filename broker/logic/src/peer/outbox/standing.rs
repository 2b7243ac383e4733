//! How fit a member of a queue group is to take more.
//!
//! A socket holds thousands of small messages before a backlog begins, and a member that has stopped
//! would keep all of those from the others. So the transport is asked how much is unread.

use std::time::{Duration, Instant};

use super::Outbox;
use crate::types::{Settings, Transport, record};

/// A member that has been picked this often since it last had nothing unread is behind.
const PICKS_MAX: u32 = 32;

/// A member that has something unread, and is not seen to read for this long, has stopped.
const SILENCE_MAX: Duration = Duration::from_millis(50);

/// The least is the fittest, and the default is that of a member that keeps up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    is_closed: bool,
    is_half_full: bool,
    has_stopped: bool,
    is_behind: bool,
}

/// What the last look at the transport found.
pub(super) struct Pace {
    looked_at: Option<Instant>,
    unread: usize,
    read_at: Instant,
    picks: u32,
}

impl Pace {
    pub fn describe(&self, now: Instant) -> record::Pace {
        let age_us = now.saturating_duration_since(self.read_at).as_micros() as u64;
        record::Pace { unread: self.unread, age_us, picks: self.picks }
    }

    pub fn restore(record::Pace { unread, age_us, picks }: record::Pace, now: Instant) -> Self {
        let read_at = now.checked_sub(Duration::from_micros(age_us)).unwrap_or(now);
        Self { looked_at: None, unread, read_at, picks }
    }
}

impl Outbox {
    /// The transport is asked once a turn at most.
    pub fn standing(
        &mut self,
        transport: &impl Transport,
        settings: &Settings,
        now: Instant,
    ) -> Standing {
        let is_due = self.pace.as_ref().is_none_or(|pace| pace.looked_at != Some(now));
        let unread = is_due.then(|| self.unread_measure(transport));
        let first = || Pace { looked_at: None, unread: 0, read_at: now, picks: 0 }.into();
        let pace = self.pace.get_or_insert_with(first);
        if let Some(unread) = unread {
            let before = std::mem::replace(&mut pace.unread, unread);
            pace.looked_at = Some(now);
            if unread == 0 {
                pace.picks = 0;
            }
            if unread == 0 || unread < before {
                pace.read_at = now;
            }
        }
        Standing {
            is_closed: self.is_closed,
            is_half_full: self.backlog.charged_bytes() > settings.backlog_bytes / 2,
            has_stopped: now >= pace.read_at + SILENCE_MAX,
            is_behind: pace.picks >= PICKS_MAX || !self.backlog.is_idle(),
        }
    }

    /// It has been picked for a message.
    pub fn note_pick(&mut self) {
        self.pace.iter_mut().for_each(|pace| pace.picks = pace.picks.saturating_add(1));
    }
}
