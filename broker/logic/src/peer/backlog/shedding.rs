//! Which frames give way, for their age or for want of room. Each leaves a gap.

use std::time::{Duration, Instant};

use super::Backlog;
use crate::types::Class;

/// Which limit a backlog is being cut down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Own,
    Total,
}

impl Backlog {
    /// Decides every overflow, and says how many frames it shed. Superseded `pub`s go first, then
    /// the other `pub`s, and then commands, each the oldest first.
    ///
    /// Lossless frames give way only to the total limit. They count for at most half of the
    /// subscriber's own, so that they never crowd out everyone else's commands.
    pub fn shed_down_to(&mut self, bytes_max: usize, limit: Limit) -> u64 {
        let (classes, spared_bytes) = match limit {
            Limit::Own => (2, self.lossless_bytes().min(bytes_max / 2)),
            Limit::Total => (3, self.answer_bytes),
        };
        let mut shed = 0;
        while self.queue_bytes[..classes].iter().sum::<usize>() + spared_bytes > bytes_max {
            let superseded = self.pubs.shed_superseded_if(|_| true);
            if !self.refund(Class::Pub, superseded)
                && !Class::ALL[..classes].iter().any(|&class| self.pop(class))
            {
                break;
            }
            shed += 1;
        }
        shed
    }

    /// Sheds the superseded `pub`s of this age, and counts them.
    pub fn shed_old_pubs(&mut self, age_max: Duration, now: Instant) -> u64 {
        let mut shed = 0;
        while let Some(frame) = self.pubs.shed_superseded_if(|frame| frame.age(now) >= age_max) {
            self.refund(Class::Pub, Some(frame));
            shed += 1;
        }
        shed
    }

    /// Sheds the commands of this age, and counts them.
    pub fn shed_old_commands(&mut self, age_max: Duration, now: Instant) -> u64 {
        let mut shed = 0;
        while self.front(Class::Command).is_some_and(|(_, frame)| frame.age(now) >= age_max) {
            self.pop(Class::Command);
            shed += 1;
        }
        shed
    }

    /// Sheds the frame that would be written next.
    pub fn shed_next(&mut self) {
        if let Some((_, class, _)) = self.oldest() {
            self.pop(class);
        }
    }
}
