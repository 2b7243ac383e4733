//! What one round says of the backlogs. All are looked at before any is sent, so that a frame which
//! several wait for is in the same round for each.

use std::io;
use std::time::Instant;

use itertools::Itertools;

use crate::peer::{Backlog, Queued};
use crate::types::Class;
use crate::types::record::{Content, Record};

/// A record of frames ends with the one that takes it past this size.
const FRAMES_BYTES: usize = 64 * 1024;

/// What a frame is taken to add to the record's line.
const ENTRY_BYTES: usize = 32;

/// How many numbers one record lists.
const KEPT_MAX: usize = 4096;

/// What the new broker has of one backlog.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    /// It has been sent the frames below this number that were waiting.
    next_number: u64,
    oldest: [Option<u64>; 3],
    /// Below which number `pub`s had left out of their turn, and how many were left there.
    thinned: (u64, usize),
}

/// How a backlog differs from its copy.
pub struct Change {
    oldest: Option<[Option<u64>; 3]>,
    /// The only `pub`s that still wait below `kept_below`, if others have left from among them.
    kept: Vec<u64>,
    kept_below: u64,
    /// Each with whether it is shared.
    added: Vec<(u64, Class, Queued, bool)>,
}

impl Mark {
    /// Moves on to the backlog as it is now.
    pub fn advance(&mut self, backlog: &Backlog) -> Change {
        let (oldest, whole_from) = (backlog.oldest_numbers(), backlog.pubs_whole_from());
        let mut kept = backlog.pubs_in(0..whole_from);
        let thinned = (whole_from, kept.len());
        let kept_below = if thinned == self.thinned { 0 } else { whole_from.min(self.next_number) };
        kept.retain(|&number| number < kept_below);
        let added: Vec<_> = (backlog.frames_from(self.next_number))
            .map(|(number, class, frame)| (number, class, frame.clone(), frame.is_shared()))
            .collect();
        let has_drained = self.oldest != oldest && self.oldest != [None; 3];
        let next_number = added.last().map_or(self.next_number, |(number, ..)| number + 1);
        *self = Self { next_number, oldest, thinned };
        Change { oldest: has_drained.then_some(oldest), kept, kept_below, added }
    }
}

/// Makes records of changes, which must outlive it.
pub struct Round {
    now: Instant,
    /// The index of each shared frame that has been sent, by its address.
    shared: foldhash::HashMap<usize, usize>,
}

impl Round {
    pub fn new(now: Instant) -> Self {
        Self { now, shared: Default::default() }
    }

    pub fn send(
        &mut self,
        id: u64,
        change: &Change,
        mut put: impl FnMut(Record, &[&[u8]]) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(oldest) = change.oldest {
            put(Record::Drained { id, oldest }, &[])?;
        }
        let ends = change.kept.iter().copied().step_by(KEPT_MAX).chain([change.kept_below]);
        for (numbers, (start, end)) in change.kept.chunks(KEPT_MAX).zip(ends.tuple_windows()) {
            put(Record::Kept { id, range: start..end, numbers: numbers.to_vec() }, &[])?;
        }
        let mut added = change.added.iter().peekable();
        while added.peek().is_some() {
            let (mut frames, mut raw, mut size) = (Vec::new(), Vec::new(), 0);
            while let Some((number, class, frame, is_shared)) =
                added.next_if(|_| size < FRAMES_BYTES)
            {
                let content = self.content_of(frame, *is_shared);
                frames.push((*number, *class, content));
                raw.push(&frame.bytes()[..content.size()]);
                size += content.size().max(ENTRY_BYTES);
            }
            put(Record::Queued { id, frames }, &raw)?;
        }
        Ok(())
    }

    fn content_of(&mut self, frame: &Queued, is_shared: bool) -> Content {
        let (address, size) = (frame.bytes().as_ptr().addr(), frame.bytes().len() as u32);
        let age_us = frame.age(self.now).as_micros() as u64;
        match self.shared.get(&address) {
            Some(&index) => Content::Again(index),
            None if is_shared => {
                self.shared.insert(address, self.shared.len());
                Content::Shared(size, age_us)
            }
            None => Content::Own(size, age_us),
        }
    }
}
