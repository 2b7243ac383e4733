//! What waits for one subscriber whose transport is full.
//!
//! Every frame gets the next number and joins the queue of its class, so the oldest of a class is
//! found at once and the order of arrival is recovered by merging. A number that no queue has
//! is a frame that was shed, which is all that a gap notice needs to know.

mod pubs;
mod queued;
mod shedding;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fims_wire::extension::{Features, Moment};
use itertools::Itertools;

pub use self::pubs::Journal;
use self::pubs::Pubs;
pub use self::queued::{Queued, charge};
pub use self::shedding::Limit;
use crate::types::{Answer, Class, Snapshot};

/// What must be written next.
pub enum Next<'a> {
    Gap(u64),
    Answer(&'a Answer),
    Frames,
    Nothing,
}

#[derive(Default)]
pub struct Backlog {
    pubs: Pubs,
    commands: VecDeque<(u64, Queued)>,
    lossless: VecDeque<(u64, Queued)>,
    /// By class.
    queue_bytes: [usize; 3],
    /// Each goes before the frame with its number.
    answers: VecDeque<(u64, Answer)>,
    /// Of the answers that have no allowance.
    answer_bytes: usize,
    allowed_bytes: usize,
    /// How many of the answers have a snapshot.
    snapshots: usize,
    /// No request that waits has an earlier one.
    first_deadline: Option<Moment>,
    next_number: u64,
    /// Every number below this has been written or accounted for as a gap.
    position: u64,
    /// How the charge on all backlogs together has changed here, since that was last collected.
    total_change: isize,
}

impl Backlog {
    /// Whether nothing waits, not even the news of a gap.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.position == self.next_number && self.answers.is_empty()
    }

    pub fn frames(&self) -> usize {
        self.pubs.len() + self.commands.len() + self.lossless.len()
    }

    /// All that waits, as if no frame were shared.
    pub fn bytes(&self) -> usize {
        self.charged_bytes() + self.allowed_bytes
    }

    /// The same, without the answers that have an allowance.
    pub fn charged_bytes(&self) -> usize {
        self.queue_bytes.iter().sum::<usize>() + self.answer_bytes
    }

    pub fn lossless_bytes(&self) -> usize {
        self.queue_bytes[Class::Lossless as usize]
    }

    pub fn answer_bytes(&self) -> usize {
        self.answer_bytes
    }

    pub fn waiting_answers(&self) -> impl Iterator<Item = &Answer> {
        self.answers.iter().map(|(_, answer)| answer)
    }

    pub fn has_allowance(&self) -> bool {
        self.allowed_bytes > 0
    }

    /// Those that wait, the oldest first.
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.answers
            .iter()
            .filter_map(|(_, answer)| answer.snapshot.as_deref())
            .take(self.snapshots)
    }

    pub fn snapshot_count(&self) -> usize {
        self.snapshots
    }

    /// The answer that is to be written next, if it has values to go before it.
    pub fn next_snapshot(&mut self) -> Option<(&mut Snapshot, &[u8])> {
        if self.snapshots == 0 || !matches!(self.next(), Next::Answer(_)) {
            return None;
        }
        let (_, Answer { snapshot, bytes, .. }) = self.answers.front_mut()?;
        Some((snapshot.as_deref_mut().filter(|snapshot| snapshot.next.is_some())?, bytes))
    }

    /// The age of the oldest frame.
    pub fn lag(&self, now: Instant) -> Duration {
        self.oldest().map_or(Duration::ZERO, |(.., frame)| frame.age(now))
    }

    /// A frame's bytes are charged by the first backlog to take it, and refunded by the last to let
    /// it go. So only the sum over all backlogs means anything.
    pub fn take_total_change(&mut self) -> isize {
        std::mem::take(&mut self.total_change)
    }

    pub fn push(&mut self, class: Class, frame: Queued) {
        self.queue_bytes[class as usize] += frame.charge();
        self.total_change += total_charge(&frame, frame.add_waiter());
        if let Some(deadline) = frame.deadline() {
            self.first_deadline =
                Some(self.first_deadline.map_or(deadline, |first| first.min(deadline)));
        }
        match class {
            Class::Pub => self.pubs.push(self.next_number, frame),
            Class::Command => self.commands.push_back((self.next_number, frame)),
            Class::Lossless => {
                if frame.is_pub() {
                    self.pubs.supersede_by(&frame);
                }
                self.lossless.push_back((self.next_number, frame));
            }
        }
        self.next_number += 1;
    }

    /// Leaves a gap for a frame that is shed on arrival.
    pub fn push_gap(&mut self) {
        self.next_number += 1;
    }

    pub fn push_answer(&mut self, answer: Answer) {
        self.insert_answer(self.next_number, answer);
    }

    pub fn next(&self) -> Next<'_> {
        let frame = self.oldest().map(|(number, ..)| number);
        let answer = self.answers.front();
        let number = frame.unwrap_or(self.next_number).min(answer.map_or(u64::MAX, |(at, _)| *at));
        match answer {
            _ if number > self.position => Next::Gap(number - self.position),
            Some((at, answer)) if *at == number => Next::Answer(answer),
            _ if frame.is_some() => Next::Frames,
            _ => Next::Nothing,
        }
    }

    /// The frames in order, up to the next answer and, if asked, the next gap.
    pub fn frames_in_order(&self, stop_at_gap: bool) -> impl Iterator<Item = (Class, &Queued)> {
        let end = self.answers.front().map_or(u64::MAX, |(at, _)| *at);
        self.frames_from(0).zip(self.position..).map_while(
            move |((number, class, frame), expected)| {
                (number < end && (number == expected || !stop_at_gap)).then_some((class, frame))
            },
        )
    }

    /// The frames from this number on, in order.
    pub fn frames_from(&self, first: u64) -> impl Iterator<Item = (u64, Class, &Queued)> {
        let pubs = self.pubs.from(first).map(|(number, frame)| (number, Class::Pub, frame));
        let [commands, lossless] =
            [(&self.commands, Class::Command), (&self.lossless, Class::Lossless)].map(
                |(queue, class)| {
                    let rest = queue.range(queue.partition_point(|&(number, _)| number < first)..);
                    rest.map(move |(number, frame)| (*number, class, frame))
                },
            );
        pubs.merge_by(commands, |a, b| a.0 < b.0).merge_by(lossless, |a, b| a.0 < b.0)
    }

    pub fn pass_gap(&mut self, frames: u64) {
        self.position += frames;
    }

    /// Removes the next answer, and gives the features that it granted.
    pub fn pop_answer(&mut self) -> Features {
        let Some((_, answer)) = pop_front(&mut self.answers) else { return Features::empty() };
        self.snapshots -= usize::from(answer.snapshot.is_some());
        let bytes = charge(&answer.bytes);
        if answer.allowance.is_some() {
            self.allowed_bytes -= bytes;
        } else {
            self.answer_bytes -= bytes;
            self.total_change -= bytes as isize;
        }
        answer.grants
    }

    /// Removes frames that have been written.
    pub fn pop_frames(&mut self, frames: u64) {
        for _ in 0..frames {
            if let Some((number, class, _)) = self.oldest() {
                self.position = number + 1;
                self.pop(class);
            }
        }
    }

    /// Drops everything, and says how many frames that was.
    pub fn clear(&mut self) -> u64 {
        let frames = self.frames() as u64;
        Class::ALL.into_iter().for_each(|class| while self.pop(class) {});
        while !self.answers.is_empty() {
            self.pop_answer();
        }
        *self = Self { total_change: self.total_change, ..Self::default() };
        frames
    }

    fn insert_answer(&mut self, before: u64, answer: Answer) {
        self.snapshots += usize::from(answer.snapshot.is_some());
        let bytes = charge(&answer.bytes);
        if answer.allowance.is_some() {
            self.allowed_bytes += bytes;
        } else {
            self.answer_bytes += bytes;
            self.total_change += bytes as isize;
        }
        self.answers.push_back((before, answer));
    }

    fn front(&self, class: Class) -> Option<(u64, &Queued)> {
        let queue = match class {
            Class::Pub => return self.pubs.oldest(),
            Class::Command => &self.commands,
            Class::Lossless => &self.lossless,
        };
        queue.front().map(|(number, frame)| (*number, frame))
    }

    fn oldest(&self) -> Option<(u64, Class, &Queued)> {
        let front = |class| self.front(class).map(|(number, frame)| (number, class, frame));
        Class::ALL.into_iter().filter_map(front).min_by_key(|&(number, ..)| number)
    }

    /// Drops the oldest frame of a class, and says whether there was one.
    fn pop(&mut self, class: Class) -> bool {
        let frame = match class {
            Class::Pub => self.pubs.pop_oldest(),
            Class::Command => pop_front(&mut self.commands).map(|(_, frame)| frame),
            Class::Lossless => pop_front(&mut self.lossless).map(|(_, frame)| frame),
        };
        self.refund(class, frame)
    }

    /// For a frame that has left its queue. Says whether there is one.
    fn refund(&mut self, class: Class, frame: Option<Queued>) -> bool {
        let Some(frame) = frame else { return false };
        self.queue_bytes[class as usize] -= frame.charge();
        self.total_change -= total_charge(&frame, frame.remove_waiter());
        true
    }
}

fn total_charge(frame: &Queued, is_only_waiter: bool) -> isize {
    charge(if is_only_waiter { frame.bytes() } else { &[] }) as isize
}

/// Also keeps the queue's spare room within what its entries are charged.
fn pop_front<T>(queue: &mut VecDeque<T>) -> Option<T> {
    let front = queue.pop_front();
    if queue.capacity() > 3 * queue.len() {
        queue.shrink_to(queue.len() * 3 / 2);
    }
    front
}
