//! Which frames give way, for their age or for want of room. Each leaves a gap.

use std::time::{Duration, Instant};

use fims_wire::extension::Moment;

use super::Backlog;
use crate::types::Class;

/// Which limit a backlog is being cut down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Own,
    Total,
}

impl Backlog {
    /// Decides every overflow, and says how many frames it shed. `pub`s go first, from the URI that
    /// holds the most bytes, and then commands, each the oldest first.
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
            let a_pub = self.pubs.first_to_give_way().and_then(|number| self.pubs.shed(number));
            if !self.refund(Class::Pub, a_pub)
                && !Class::ALL[1..classes].iter().any(|&class| self.pop(class))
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
        while let Some((number, frame)) = self.pubs.oldest_superseded()
            && frame.age(now) >= age_max
        {
            let frame = self.pubs.shed(number);
            self.refund(Class::Pub, frame);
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

    /// Sheds the requests that are first in their class and past their deadline, and counts them.
    pub fn shed_timed_out(&mut self, now: Moment) -> u64 {
        let mut shed = 0;
        for class in [Class::Command, Class::Lossless] {
            while self.front(class).is_some_and(|(_, frame)| frame.has_timed_out(now)) {
                self.pop(class);
                shed += 1;
            }
        }
        shed
    }

    /// The same wherever they wait, which takes a search. A hand-over could not follow that, so it
    /// is left until one is over.
    pub fn shed_all_timed_out(&mut self, now: Moment) -> u64 {
        if self.first_deadline.is_none_or(|first| now < first) || self.pubs.is_being_copied() {
            return 0;
        }
        let mut shed = Vec::new();
        for (class, queue) in
            [(Class::Command, &mut self.commands), (Class::Lossless, &mut self.lossless)]
        {
            queue.retain(|(_, frame)| {
                shed.extend(frame.has_timed_out(now).then(|| (class, frame.clone())));
                !frame.has_timed_out(now)
            });
        }
        self.first_deadline =
            self.commands.iter().chain(&self.lossless).filter_map(|(_, it)| it.deadline()).min();
        shed.into_iter().map(|(class, frame)| u64::from(self.refund(class, Some(frame)))).sum()
    }

    /// Sheds the frame that would be written next.
    pub fn shed_next(&mut self) {
        if let Some((_, class, _)) = self.oldest() {
            self.pop(class);
        }
    }
}
