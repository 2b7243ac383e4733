//! The latest requests and commands that had no responder, for an operator to see.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use fims_wire::stats::UnheardRequest;
use fims_wire::{FIELD_BYTES_MAX, Frame};

use crate::types::record;

const KEPT: usize = 20;

/// Nothing is allocated for one, so that a flood of them stays cheap.
struct Entry {
    /// Method, uri and process name.
    strings: [ArrayVec<u8, FIELD_BYTES_MAX>; 3],
    pid: u32,
    count: u64,
    last_at: Instant,
}

/// The latest first.
#[derive(Default)]
pub struct Unheard(VecDeque<Entry>);

impl Unheard {
    /// Repeats share an entry, so that one program which retries does not push the others out.
    pub fn note(&mut self, frame: &Frame<'_>, pid: u32, now: Instant) {
        let strings = [frame.method, frame.uri, frame.process_name];
        let is_repeat = |entry: &Entry| entry.strings.iter().map(ArrayVec::as_slice).eq(strings);
        let earlier = self.0.iter().position(is_repeat).and_then(|place| self.0.remove(place));
        self.0.truncate(KEPT - 1);
        self.0.push_front(Entry {
            strings: strings.map(|text| text.try_into().unwrap_or_default()),
            pid,
            count: earlier.map_or(1, |entry| entry.count + 1),
            last_at: now,
        });
    }

    pub fn report(&self, now: Instant) -> Vec<UnheardRequest> {
        let describe = |entry: &Entry| {
            let mut request = UnheardRequest::default();
            [request.method, request.uri, request.name] =
                entry.strings.each_ref().map(|text| text.escape_ascii().to_string());
            (request.pid, request.count) = (entry.pid, entry.count);
            request.age_ms = now.saturating_duration_since(entry.last_at).as_millis() as u64;
            request
        };
        self.0.iter().map(describe).collect()
    }

    pub fn to_records(&self, now: Instant) -> Vec<record::Unheard> {
        let describe = |entry: &Entry| record::Unheard {
            strings: entry.strings.each_ref().map(|text| text.to_vec()),
            pid: entry.pid,
            count: entry.count,
            age_ms: now.saturating_duration_since(entry.last_at).as_millis() as u64,
        };
        self.0.iter().map(describe).collect()
    }

    pub fn from_records(records: Vec<record::Unheard>, now: Instant) -> Self {
        let restore = |record: record::Unheard| Entry {
            strings: record.strings.map(|text| text.as_slice().try_into().unwrap_or_default()),
            pid: record.pid,
            count: record.count,
            last_at: now.checked_sub(Duration::from_millis(record.age_ms)).unwrap_or(now),
        };
        Self(records.into_iter().take(KEPT).map(restore).collect())
    }
}
