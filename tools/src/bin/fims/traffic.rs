//! How much each URI carries, and whether it is overdue.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use fims_client::Frame;
use serde::Serialize;

use crate::selection::listed_uri;
use crate::source::Sink;
use crate::table::{grouped, table};
use crate::time::{Now, rounded};

/// The messages for any further rows are only counted.
const ROWS_MAX: usize = 100_000;

/// Messages that follow each other more closely are one burst, and give no interval.
const BURST_S: f64 = 0.02;
const INTERVALS_KEPT: usize = 8;
const INTERVALS_MIN: usize = 3;
const OVERDUE_PERIODS: f64 = 3.0;
const OVERDUE_AGE_MIN_S: f64 = 1.0;

/// A recent rate is taken over one to two of these.
const RATE_WINDOW_S: f64 = 5.0;

/// It has a row for each URI and method.
#[derive(Default)]
pub struct Traffic {
    /// Whether each sender has its own rows too.
    by_sender: bool,
    has_recent_rates: bool,
    flows: BTreeMap<[Vec<u8>; 3], Flow>,
    pub unlisted_messages: u64,
}

/// Times are seconds on the source's clock, and a last value's is before its start.
#[derive(Default)]
struct Flow {
    sender: Vec<u8>,
    last: Mark,
    /// The rates count from the first of these.
    marks: [Mark; 2],
    burst_began: f64,
    /// The newest first, and 0 where there is none yet.
    intervals: [f32; INTERVALS_KEPT],
}

#[derive(Clone, Copy, Default)]
struct Mark {
    at: f64,
    messages: u64,
    bytes: u64,
}

#[derive(Serialize)]
pub struct Row {
    pub uri: String,
    pub method: String,
    pub sender: String,
    pub messages: u64,
    pub bytes: u64,
    messages_per_s: Option<f64>,
    bytes_per_s: Option<f64>,
    age_ms: u64,
    period_ms: Option<u64>,
    pub is_overdue: bool,
}

impl Traffic {
    pub fn by_sender() -> Self {
        Self { by_sender: true, ..Self::default() }
    }

    /// Otherwise a rate is that of the whole time.
    pub fn with_recent_rates() -> Self {
        Self { has_recent_rates: true, ..Self::default() }
    }

    /// How many rows it has, and how many of those are overdue.
    pub fn counts(&self, now: Now) -> (usize, usize) {
        let now = now.elapsed.as_secs_f64();
        (self.flows.len(), self.flows.values().filter(|flow| flow.is_overdue(now)).count())
    }

    /// The overdue first and otherwise by URI, from this place on.
    pub fn rows(&self, now: Now, first: usize) -> impl Iterator<Item = Row> {
        let now = now.elapsed.as_secs_f64();
        let part = move |wanted| self.flows.iter().filter(move |it| it.1.is_overdue(now) == wanted);
        part(true).chain(part(false)).skip(first).map(move |(key, flow)| flow.row(key, now))
    }

    /// The words for what has no row.
    pub fn overflow(&self) -> Option<String> {
        let (rows, messages) = (grouped(ROWS_MAX as u64), grouped(self.unlisted_messages));
        let text =
            || format!("{messages} messages are in none of the {rows} rows; select fewer URIs");
        (self.unlisted_messages > 0).then(text)
    }
}

impl Sink for Traffic {
    fn message(&mut self, now: Now, frame: &Frame<'_>, age: Option<Duration>) -> Result<bool> {
        let sender = if self.by_sender { frame.process_name } else { b"" };
        let key = [listed_uri(frame.uri), frame.method.into(), sender.into()];
        if self.flows.len() == ROWS_MAX && !self.flows.contains_key(&key) {
            self.unlisted_messages += 1;
            return Ok(age.is_none());
        }
        let (flow, now) = (self.flows.entry(key).or_default(), now.elapsed.as_secs_f64());
        frame.process_name.clone_into(&mut flow.sender);
        match age {
            None => flow.add(now, frame.body.len(), self.has_recent_rates),
            Some(age) => flow.last.at = now - age.as_secs_f64(),
        }
        Ok(age.is_none())
    }
}

impl Flow {
    fn add(&mut self, at: f64, bytes: usize, has_recent_rates: bool) {
        let (messages, bytes) = (self.last.messages + 1, self.last.bytes + bytes as u64);
        self.last = Mark { at, messages, bytes };
        if messages == 1 {
            (self.marks, self.burst_began) = ([self.last; 2], at);
        }
        if has_recent_rates && at - self.marks[1].at >= RATE_WINDOW_S {
            self.marks = [self.marks[1], self.last];
        }
        if at - self.burst_began >= BURST_S {
            self.intervals.rotate_right(1);
            self.intervals[0] = (at - std::mem::replace(&mut self.burst_began, at)) as f32;
        }
    }

    /// The second longest interval allows for an uneven rhythm, and is not misled by one outage.
    fn period(&self) -> Option<f64> {
        let mut sorted = self.intervals;
        sorted.sort_unstable_by(|a, b| b.total_cmp(a));
        (sorted[INTERVALS_MIN - 1] > 0.0).then(|| sorted[1].into())
    }

    fn is_overdue(&self, now: f64) -> bool {
        let age = now - self.last.at;
        age > OVERDUE_AGE_MIN_S && self.period().is_some_and(|it| age > OVERDUE_PERIODS * it)
    }

    fn row(&self, [uri, method, _]: &[Vec<u8>; 3], now: f64) -> Row {
        let (Mark { at, messages, bytes }, since) = (self.last, self.marks[0]);
        // Silence lowers a rate only once the next message is due.
        let seconds = (at.max(now - self.period().unwrap_or(0.0)) - since.at).max(BURST_S);
        let rate = |count: u64| (messages > since.messages).then(|| count as f64 / seconds);
        let milliseconds = |seconds: f64| (seconds * 1000.0).round() as u64;
        let [uri, method, sender] =
            [uri, method, &self.sender].map(|it| it.escape_ascii().to_string());
        Row {
            uri,
            method,
            sender,
            messages,
            bytes,
            messages_per_s: rate(messages - since.messages),
            bytes_per_s: rate(bytes - since.bytes),
            age_ms: milliseconds(now - at),
            period_ms: self.period().map(milliseconds),
            is_overdue: self.is_overdue(now),
        }
    }
}

/// The heads, and a line for each row.
pub fn lines(rows: impl IntoIterator<Item = Row>) -> Vec<String> {
    let span = |ms| rounded(Duration::from_millis(ms));
    let cells = |row: Row| {
        let rate =
            |rate: f64| if rate < 0.995 { format!("{rate:.3}") } else { format!("{rate:.1}") };
        let state = match (row.period_ms, row.messages) {
            (Some(period), _) if row.is_overdue => {
                format!("OVERDUE, usually every {}", span(period))
            }
            (_, 0) => "last value".into(),
            _ => String::new(),
        };
        [
            row.uri,
            row.method,
            grouped(row.messages),
            row.messages_per_s.map_or("-".into(), rate),
            row.bytes_per_s.map_or("-".into(), |bytes| ByteSize(bytes.round() as u64).to_string()),
            span(row.age_ms),
            row.sender,
            state,
        ]
    };
    let heads = ["URI", "METHOD", "MESSAGES", "RATE/s", "BYTES/s", "AGE", "SENDER", ""];
    table(heads, 2..6, rows.into_iter().map(cells))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_overdue_by_its_own_period_whatever_its_rhythm() {
        // The intervals, and an age at which it is in time and one at which it is overdue.
        for (intervals, in_time, overdue) in [
            (&[1.0; 3][..], 2.9, 3.1),
            (&[60.0; 20], 179.0, 181.0),
            (&[0.001; 500], 0.9, 1.1),
            (&[1.0, 1.0, 300.0, 1.0], 2.9, 3.1),
            (&[0.1, 9.9].repeat(5), 29.0, 30.0),
            (&[[0.0001; 50].as_slice(), &[5.0]].concat().repeat(4), 14.9, 15.1),
            (&[1.0; 2], 1e6, f64::NAN),
        ] {
            let (mut flow, mut at) = (Flow::default(), 0.0);
            for interval in [0.0].iter().chain(intervals) {
                at += interval;
                flow.add(at, 1, true);
            }
            assert!(!flow.is_overdue(at + in_time), "{intervals:?}");
            assert!(overdue.is_nan() || flow.is_overdue(at + overdue), "{intervals:?}");
        }
    }
}
