//! What waits for one subscriber whose transport is full.
//!
//! Every frame gets the next number and joins the queue of its class, so the oldest of a class is
//! found at once and the order of arrival is recovered by merging. A number that no queue has
//! is a frame that was shed, which is all that a gap notice needs to know.

mod transfer;

use std::collections::VecDeque;
use std::sync::Arc;

use fims_wire::extension::Features;

use crate::logic::types::{Answer, Class};

/// What a queued frame costs beyond its bytes: its allocation's header and its place in a queue.
pub const ENTRY_OVERHEAD_BYTES: usize = 96;

/// Which limit a backlog is being cut down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Own,
    Total,
}

struct Entry {
    number: u64,
    bytes: Arc<[u8]>,
}

/// What must be written next.
pub enum Next<'a> {
    Gap(u64),
    Answer(&'a Answer),
    Frames,
    Nothing,
}

#[derive(Default)]
pub struct Backlog {
    queues: [VecDeque<Entry>; 3],
    queue_bytes: [usize; 3],
    /// Each goes before the frame with its number.
    answers: VecDeque<(u64, Answer)>,
    answer_bytes: usize,
    next_number: u64,
    /// Every number below this has been written or accounted for as a gap.
    position: u64,
}

impl Backlog {
    /// Whether nothing waits, not even the news of a gap.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.position == self.next_number && self.answers.is_empty()
    }

    pub fn frames(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.queue_bytes.iter().sum::<usize>() + self.answer_bytes
    }

    pub fn lossless_bytes(&self) -> usize {
        self.queue_bytes[Class::Lossless as usize]
    }

    pub fn answer_bytes(&self) -> usize {
        self.answer_bytes
    }

    pub fn push(&mut self, class: Class, bytes: Arc<[u8]>) {
        self.queue_bytes[class as usize] += charge(&bytes);
        self.queues[class as usize].push_back(Entry { number: self.next_number, bytes });
        self.next_number += 1;
    }

    /// Leaves a gap for a frame that is shed on arrival.
    pub fn push_gap(&mut self) {
        self.next_number += 1;
    }

    pub fn push_answer(&mut self, answer: Answer) {
        self.answer_bytes += charge(&answer.bytes);
        self.answers.push_back((self.next_number, answer));
    }

    /// Decides every overflow, and says how many frames it shed. The oldest `pub` goes first,
    /// since a newer one replaces it, and a command only when no `pub` is left.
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
            let Some(class) = (0..classes).find(|&class| !self.queues[class].is_empty()) else {
                break;
            };
            self.pop(class);
            shed += 1;
        }
        shed
    }

    pub fn next(&self) -> Next<'_> {
        let frame = self.oldest([0; 3]).map(|(_, entry)| entry.number);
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
    pub fn frames_in_order(&self, stop_at_gap: bool) -> impl Iterator<Item = &[u8]> {
        let end = self.answers.front().map_or(u64::MAX, |(at, _)| *at);
        let mut taken = [0; 3];
        (self.position..).map_while(move |expected| {
            let (class, entry) = self.oldest(taken)?;
            taken[class] += 1;
            (entry.number < end && (entry.number == expected || !stop_at_gap))
                .then_some(&*entry.bytes)
        })
    }

    pub fn pass_gap(&mut self, frames: u64) {
        self.position += frames;
    }

    /// Removes the next answer, and gives the features that it granted.
    pub fn pop_answer(&mut self) -> Features {
        let Some((_, answer)) = self.answers.pop_front() else { return Features::empty() };
        self.answer_bytes -= charge(&answer.bytes);
        shrink(&mut self.answers);
        answer.grant.features
    }

    /// Removes frames that have been written.
    pub fn pop_frames(&mut self, frames: u64) {
        for _ in 0..frames {
            if let Some((class, entry)) = self.oldest([0; 3]) {
                self.position = entry.number + 1;
                self.pop(class);
            }
        }
    }

    /// Turns the next frame into a gap.
    pub fn shed_next(&mut self) {
        if let Some((class, _)) = self.oldest([0; 3]) {
            self.pop(class);
        }
    }

    /// The oldest frame, passing over the first `taken` of each class.
    fn oldest(&self, taken: [usize; 3]) -> Option<(usize, &Entry)> {
        let heads = (0..3).filter_map(|class| Some((class, self.queues[class].get(taken[class])?)));
        heads.min_by_key(|(_, entry)| entry.number)
    }

    fn pop(&mut self, class: usize) {
        if let Some(entry) = self.queues[class].pop_front() {
            self.queue_bytes[class] -= charge(&entry.bytes);
            shrink(&mut self.queues[class]);
        }
    }
}

pub fn charge(bytes: &[u8]) -> usize {
    bytes.len() + ENTRY_OVERHEAD_BYTES
}

/// Keeps a queue's spare room within what its entries are charged.
fn shrink<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 3 * queue.len() {
        queue.shrink_to(queue.len() * 3 / 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: usize = 1 + ENTRY_OVERHEAD_BYTES;

    /// Lower case is a pub, upper case a command, a digit lossless, and `?` an answer.
    fn backlog_of(script: &str) -> Backlog {
        let mut backlog = Backlog::default();
        for byte in script.bytes() {
            match byte {
                b'?' => {
                    backlog.push_answer(Answer { bytes: vec![byte], grant: Default::default() })
                }
                b'0'..=b'9' => backlog.push(Class::Lossless, [byte].into()),
                b'A'..=b'Z' => backlog.push(Class::Command, [byte].into()),
                _ => backlog.push(Class::Pub, [byte].into()),
            }
        }
        backlog
    }

    fn drain(mut backlog: Backlog) -> String {
        let mut out = String::new();
        loop {
            match backlog.next() {
                Next::Gap(frames) => {
                    out += &format!("({frames})");
                    backlog.pass_gap(frames);
                }
                Next::Answer(_) => {
                    out.push('?');
                    backlog.pop_answer();
                }
                Next::Frames => {
                    let run: String =
                        backlog.frames_in_order(true).map(|frame| frame[0] as char).collect();
                    backlog.pop_frames(run.len() as u64);
                    out += &run;
                }
                Next::Nothing => break,
            }
        }
        assert!(backlog.is_idle());
        assert_eq!(backlog.bytes(), 0);
        out
    }

    fn after_shedding(script: &str, room_for: usize, limit: Limit) -> String {
        let mut backlog = backlog_of(script);
        backlog.shed_down_to(room_for * ONE, limit);
        drain(backlog)
    }

    #[test]
    fn classes_and_answers_leave_in_order_of_arrival() {
        assert_eq!(drain(backlog_of("?aB1?c??2D?")), "?aB1?c??2D?");
    }

    #[test]
    fn the_oldest_pubs_go_first_and_commands_only_after_all_of_them() {
        assert_eq!(after_shedding("AbcDe", 3, Limit::Own), "A(2)De");
        assert_eq!(after_shedding("AbcDe", 2, Limit::Own), "A(2)D(1)");
        assert_eq!(after_shedding("AbcDe", 1, Limit::Own), "(3)D(1)");
    }

    #[test]
    fn an_answer_survives_and_splits_a_gap() {
        assert_eq!(after_shedding("a?bc", 0, Limit::Own), "(1)?(2)");
    }

    #[test]
    fn lossless_frames_leave_half_to_others_and_yield_only_to_the_total() {
        assert_eq!(after_shedding("12345ABC", 4, Limit::Own), "12345(1)BC");
        assert_eq!(after_shedding("12345ABC", 4, Limit::Total), "(1)2345(3)");
    }
}
