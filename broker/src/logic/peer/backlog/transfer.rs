//! Copying a backlog to another broker. Frames leave each queue only at its front and keep their
//! numbers, so a copy is brought up to date by dropping from its fronts and adding to its end.

use std::sync::Arc;

use super::{Backlog, charge};
use crate::logic::types::record::{Invalid, require};
use crate::logic::types::{Answer, Class};

const OUT_OF_ORDER: &str = "a backlog's numbers are out of order";

/// Out of any real backlog's reach, and far from overflow.
const NUMBER_MAX: u64 = u64::MAX / 2;

impl Backlog {
    /// The position and the next number.
    pub fn span(&self) -> (u64, u64) {
        (self.position, self.next_number)
    }

    pub fn oldest_numbers(&self) -> [Option<u64>; 3] {
        self.queues.each_ref().map(|queue| Some(queue.front()?.number))
    }

    pub fn frames_from(&self, number: u64) -> Vec<(u64, Class, Arc<[u8]>)> {
        let mut taken = self
            .queues
            .each_ref()
            .map(|queue| queue.partition_point(|entry| entry.number < number));
        let next = || {
            let (class, entry) = self.oldest(taken)?;
            taken[class] += 1;
            Some((entry.number, Class::ALL[class], entry.bytes.clone()))
        };
        std::iter::from_fn(next).collect()
    }

    pub fn answers(&self) -> Vec<(u64, Answer)> {
        self.answers.iter().cloned().collect()
    }

    /// Drops what the original no longer has, given its [`oldest_numbers`](Self::oldest_numbers).
    pub fn keep_from(&mut self, oldest: [Option<u64>; 3]) {
        for (class, oldest) in oldest.into_iter().enumerate() {
            let oldest = oldest.unwrap_or(u64::MAX);
            while self.queues[class].front().is_some_and(|entry| entry.number < oldest) {
                self.pop(class);
            }
        }
    }

    pub fn restore_frame(
        &mut self,
        number: u64,
        class: Class,
        bytes: Arc<[u8]>,
    ) -> Result<(), Invalid> {
        require((self.next_number..NUMBER_MAX).contains(&number), OUT_OF_ORDER)?;
        self.next_number = number;
        self.push(class, bytes);
        Ok(())
    }

    pub fn restore_answer(&mut self, before: u64, answer: Answer) -> Result<(), Invalid> {
        require(self.answers.back().is_none_or(|&(last, _)| last <= before), OUT_OF_ORDER)?;
        self.answer_bytes += charge(&answer.bytes);
        self.answers.push_back((before, answer));
        Ok(())
    }

    pub fn restore_span(&mut self, position: u64, next_number: u64) -> Result<(), Invalid> {
        let frames =
            self.queues.iter().flat_map(|queue| queue.front().into_iter().chain(queue.back()));
        let answers = self.answers.front().into_iter().chain(self.answers.back());
        require(
            position <= next_number
                && next_number < NUMBER_MAX
                && frames.into_iter().all(|entry| (position..next_number).contains(&entry.number))
                && answers.into_iter().all(|(before, _)| (position..=next_number).contains(before)),
            OUT_OF_ORDER,
        )?;
        (self.position, self.next_number) = (position, next_number);
        Ok(())
    }
}
