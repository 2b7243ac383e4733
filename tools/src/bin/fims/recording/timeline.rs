//! Gives what was read its time, and keeps what bears on the window that the user asked for.
//!
//! A loss has no time of its own, or only that of its end. It bears on the window if the stretch
//! between the times before and after it touches the window.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::window::Window;
use super::{Entry, Item, Time};
use crate::time::Now;

pub struct Timeline {
    pub now: Now,
    window: Window,
    /// The last time that was read, and how that lies to the window.
    last: Option<Time>,
    side: Ordering,
    /// Damage before the window, with no time read since.
    doubt: Option<Entry>,
    entries: VecDeque<Entry>,
}

impl Timeline {
    pub fn new(window: Window) -> Self {
        let now = Now { time: SystemTime::UNIX_EPOCH, elapsed: Duration::ZERO };
        let side = if window.from.is_some() { Less } else { Equal };
        Self { now, window, last: None, side, doubt: None, entries: VecDeque::new() }
    }

    pub fn last_time(&self) -> Option<SystemTime> {
        self.last.map(Time::instant)
    }

    /// Whether a block with these earliest and latest times need not be read. The first one after
    /// the window may tell of a gap in it.
    pub fn may_pass(&self, [earliest, latest]: [SystemTime; 2]) -> bool {
        self.window.side(latest) == Less
            || self.side == Greater && self.window.side(earliest) == Greater
    }

    pub fn push(&mut self, item: Item) {
        match item {
            Item::Message(time, message) => {
                self.advance(time);
                self.keep_if(self.side == Equal, Entry::Message(message));
            }
            // It was written without a time.
            Item::Gap(SystemTime::UNIX_EPOCH, notice) => self.untimed_loss(Entry::Gap(notice)),
            Item::Gap(time, notice) => self.gap(time, notice),
            Item::Start(time) if self.last.is_some() => {
                self.gap(time, "the recorder was not running before this".into())
            }
            Item::Start(time) | Item::Passed(time) => self.advance(Time::Universal(time)),
            Item::Step { was, time } => {
                self.advance(Time::Universal(was));
                let was_within = self.side == Equal;
                (self.last, self.side) = (Some(Time::Universal(time)), self.window.side(time));
                if was_within || self.side == Equal {
                    self.now.time = time;
                    self.entries.push_back(Entry::Step(was));
                }
            }
            Item::Damage(why) => {
                self.untimed_loss(Entry::Damage(format!("a message was skipped: {why}")))
            }
            Item::Loss(why) => {
                self.untimed_loss(Entry::Damage(format!("messages are missing: {why}")))
            }
            Item::Remark(text) => self.keep_if(self.side == Equal, Entry::Remark(text)),
        }
    }

    pub fn pop(&mut self) -> Option<Entry> {
        self.entries.pop_front()
    }

    pub fn end(&mut self) -> Option<Entry> {
        self.doubt.take()
    }

    fn keep_if(&mut self, is_wanted: bool, entry: Entry) {
        self.entries.extend(is_wanted.then_some(entry));
    }

    fn untimed_loss(&mut self, entry: Entry) {
        match self.side {
            Less => self.doubt = Some(entry),
            side => self.keep_if(side == Equal, entry),
        }
    }

    fn gap(&mut self, time: SystemTime, notice: String) {
        let side_before = self.side;
        self.advance(Time::Universal(time));
        self.keep_if(self.side == Equal || self.side > side_before, Entry::Gap(notice));
    }

    fn advance(&mut self, time: Time) {
        let instant = time.instant();
        let side = self.window.side(instant);
        self.entries.extend(self.doubt.take().filter(|_| side != Less));
        let earlier = self.last.replace(time).filter(|_| self.side == Equal);
        let (mut passed, remark) = earlier.map_or((Duration::ZERO, None), |it| time.since(it));
        match (side, self.window.to) {
            (Equal, _) => {
                self.now.time = instant;
                self.entries.extend(remark.map(|text| Entry::Remark(text.into())));
            }
            (Greater, Some(to)) if self.side != Greater => {
                passed = passed.saturating_sub(instant.duration_since(to).unwrap_or_default());
                self.now.time = to;
            }
            _ => passed = Duration::ZERO,
        }
        (self.now.elapsed, self.side) = (self.now.elapsed.saturating_add(passed), side);
    }
}
