//! What one round says of the backlogs. All are looked at before any is sent, so that a frame which
//! several wait for is in the same round for each.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::peer::{Backlog, Journal, Queued};
use crate::types::Class;
use crate::types::record::{Content, Record};

/// A record of frames ends with the one that takes it past this size.
const FRAMES_BYTES: usize = 64 * 1024;

/// What a frame is taken to add to the record's line.
const ENTRY_BYTES: usize = 32;

/// One record tells of the `pub`s that were shed among this many numbers.
const KEPT_RANGE: u64 = 1024;

/// What the new broker has of one backlog.
#[derive(Default)]
pub struct Mark {
    /// It has been sent the frames below this number that were waiting.
    next_number: u64,
    oldest: [Option<u64>; 3],
    journal: Arc<Journal>,
}

/// How a backlog differs from its copy.
pub struct Change {
    oldest: Option<[Option<u64>; 3]>,
    /// Ranges in which `pub`s have been shed, with those that still wait there.
    kept: Vec<(Range<u64>, Vec<u64>)>,
    /// Each with whether it is shared.
    added: Vec<(u64, Class, Queued, bool)>,
}

impl Mark {
    /// Moves on to the backlog as it is now.
    pub fn advance(&mut self, backlog: &mut Backlog) -> Change {
        let oldest = backlog.oldest_numbers();
        let mut shed =
            self.journal.lock().map(|mut it| std::mem::take(&mut *it)).unwrap_or_default();
        shed.sort_unstable();
        let ranges = shed
            .chunk_by(|a, b| a / KEPT_RANGE == b / KEPT_RANGE)
            .map(|it| it[0]..it[it.len() - 1] + 1);
        let kept = ranges.map(|range| (range.clone(), backlog.pubs_in(range))).collect();
        let added: Vec<_> = (backlog.frames_from(self.next_number))
            .map(|(number, class, frame)| (number, class, frame.clone(), frame.is_shared()))
            .collect();
        let has_drained = self.oldest != oldest && self.oldest != [None; 3];
        let next_number = added.last().map_or(self.next_number, |(number, ..)| number + 1);
        (self.next_number, self.oldest) = (next_number, oldest);
        backlog.keep_journal(&self.journal, next_number);
        Change { oldest: has_drained.then_some(oldest), kept, added }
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
        for (range, numbers) in change.kept.iter().cloned() {
            put(Record::Kept { id, range, numbers }, &[])?;
        }
        let mut added = change.added.iter().peekable();
        while added.peek().is_some() {
            let (mut frames, mut terms, mut raw, mut size) =
                (Vec::new(), Vec::new(), Vec::new(), 0);
            while let Some((number, class, frame, is_shared)) =
                added.next_if(|_| size < FRAMES_BYTES)
            {
                let content = self.content_of(frame, *is_shared);
                frames.push((*number, *class, content));
                raw.push(&frame.bytes()[..content.size()]);
                size += content.size().max(ENTRY_BYTES);
                if let Some(own) = frame.terms().filter(|_| content.size() > 0) {
                    let mut bytes = Vec::new();
                    own.append_to(&mut bytes);
                    size += bytes.len();
                    terms.push((*number, bytes));
                }
            }
            put(Record::Queued { id, frames, terms }, &raw)?;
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
