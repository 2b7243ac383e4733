//! Copying a backlog to another broker.
//!
//! Frames keep their numbers, so a copy is brought up to date by dropping from the front of each
//! class and adding to its end. Only `pub`s leave from the middle, and a journal lists those.

use std::ops::Range;
use std::sync::Arc;

use super::{Backlog, Journal, Queued};
use crate::types::record::{Invalid, require};
use crate::types::{Answer, Class};

const OUT_OF_ORDER: &str = "a backlog's numbers are out of order";

/// Out of any real backlog's reach, and far from overflow.
const NUMBER_MAX: u64 = u64::MAX / 2;

impl Backlog {
    /// The position and the next number.
    pub fn span(&self) -> (u64, u64) {
        (self.position, self.next_number)
    }

    pub fn oldest_numbers(&self) -> [Option<u64>; 3] {
        Class::ALL.map(|class| Some(self.front(class)?.0))
    }

    /// Has the `pub`s below this number noted when they are shed, for as long as the journal exists.
    pub fn keep_journal(&mut self, journal: &Arc<Journal>, below: u64) {
        self.pubs.journal = Some((Arc::downgrade(journal), below));
    }

    /// The numbers of the `pub`s that wait in this range.
    pub fn pubs_in(&self, range: Range<u64>) -> Vec<u64> {
        let numbers = self.pubs.from(range.start).map(|(number, _)| number);
        numbers.take_while(|&number| number < range.end).collect()
    }

    pub fn answers(&self) -> Vec<(u64, Answer)> {
        self.answers.iter().cloned().collect()
    }

    /// Drops what the original no longer has, given its [`oldest_numbers`](Self::oldest_numbers).
    pub fn keep_from(&mut self, oldest: [Option<u64>; 3]) {
        for (class, oldest) in Class::ALL.into_iter().zip(oldest) {
            while self.front(class).is_some_and(|(number, _)| number < oldest.unwrap_or(u64::MAX)) {
                self.pop(class);
            }
        }
    }

    /// Drops the `pub`s in this range that are not among the original's [`pubs_in`](Self::pubs_in).
    pub fn keep_pubs(&mut self, range: Range<u64>, kept: &[u64]) -> Result<(), Invalid> {
        for number in self.pubs_in(range).into_iter().filter(|it| kept.binary_search(it).is_err()) {
            let is_first = |one| self.pubs.is_first_of_its_uri(one);
            require(self.pubs.from(number).next().is_some_and(is_first), OUT_OF_ORDER)?;
            let frame = self.pubs.shed(number);
            self.refund(Class::Pub, frame);
        }
        Ok(())
    }

    pub fn restore_frame(
        &mut self,
        number: u64,
        class: Class,
        frame: Queued,
    ) -> Result<(), Invalid> {
        require((self.next_number..NUMBER_MAX).contains(&number), OUT_OF_ORDER)?;
        self.next_number = number;
        self.push(class, frame);
        Ok(())
    }

    pub fn restore_answer(&mut self, before: u64, answer: Answer) -> Result<(), Invalid> {
        require(self.answers.back().is_none_or(|&(last, _)| last <= before), OUT_OF_ORDER)?;
        self.insert_answer(before, answer);
        Ok(())
    }

    pub fn restore_span(&mut self, position: u64, next_number: u64) -> Result<(), Invalid> {
        let answers = self.answers.front().into_iter().chain(self.answers.back());
        require(
            position <= next_number
                && next_number < NUMBER_MAX
                && self.oldest().is_none_or(|(number, ..)| number >= position)
                && self.frames_from(next_number).next().is_none()
                && answers.into_iter().all(|(before, _)| (position..=next_number).contains(before)),
            OUT_OF_ORDER,
        )?;
        (self.position, self.next_number) = (position, next_number);
        Ok(())
    }
}
