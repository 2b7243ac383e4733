//! What is on its way to NATS. NATS acknowledges no message, but it answers a `PING` only after all
//! that came before. So the output is cut into segments, each of which ends in one.
//!
//! The answers also date the input, which from a plain client has no time: what comes ahead of an
//! overdue `PONG` has been waiting at least since that was due.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Publication;
use super::protocol::PING;
use crate::queue::Queued;

/// Nothing more is taken from the queue, where it can still be shed or go stale, beyond this.
const BYTES_MAX: usize = 4 << 20;

/// The most for one write.
const UNWRITTEN_BYTES_MAX: usize = 512 << 10;

/// A slow link shows by each answer that it is alive.
const SEGMENT_BYTES: usize = 32 << 10;

/// No server's `max_payload` is expected to be below this.
const SMALL_BYTES: usize = 1 << 10;

/// A server that sends nothing for this long, besides the time that a segment may take, is gone.
const SILENCE_MAX: Duration = Duration::from_secs(6);

/// That of a link of 64 kbit/s.
const BYTES_PER_SECOND_MIN: f64 = 8000.0;

#[derive(Default)]
struct Segment {
    publications: Vec<Publication>,
    /// Its place among all the bytes of the connection.
    start: u64,
    bytes: usize,
    denied: u64,
    /// When its `PONG` should have come.
    due: Option<Instant>,
}

#[derive(Default)]
pub struct Window {
    round_trip: Duration,
    output: Vec<u8>,
    /// Of `output`.
    written: usize,
    written_in_all: u64,
    /// They wait for their `PONG`s, the oldest first.
    ended: VecDeque<Segment>,
    open: Segment,
    bytes: usize,
    count: u64,
}

/// What became of the publications that were in a window when its connection ended.
#[derive(Default)]
pub struct Remains {
    pub taken: u64,
    pub unconfirmed: u64,
    /// Those that the server has certainly not taken, and unconfirmed `pub`s.
    pub untaken: Vec<Publication>,
}

impl Window {
    pub fn new(round_trip: Duration) -> Self {
        Self { round_trip, ..Self::default() }
    }

    pub fn pongs_awaited(&self) -> usize {
        self.ended.len()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < BYTES_MAX && self.output.len() - self.written < UNWRITTEN_BYTES_MAX
    }

    pub fn is_empty(&self) -> bool {
        self.ended.is_empty()
    }

    /// Of the publications that have not been confirmed or denied.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn oldest(&self) -> Option<&Publication> {
        self.ended.iter().find_map(|segment| segment.publications.first())
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.output[self.written..]
    }

    pub fn note_written(&mut self, bytes: usize) {
        (self.written, self.written_in_all) =
            (self.written + bytes, self.written_in_all + bytes as u64);
        if 2 * self.written >= self.output.len() {
            self.output.drain(..std::mem::take(&mut self.written));
        }
    }

    /// Something other than a publication. A server that does not read cannot make these pile up.
    pub fn command(&mut self, line: &[u8]) {
        if self.output.len() < 4 * BYTES_MAX {
            self.output.extend_from_slice(line);
        }
    }

    pub fn push(&mut self, publication: Publication) {
        // So whatever follows an oversized message in its segment is oversized too.
        let is_after_larger = self.open.publications.last().is_some_and(|last| {
            last.payload_bytes >= SMALL_BYTES && last.payload_bytes > publication.payload_bytes
        });
        if is_after_larger || self.open.bytes >= SEGMENT_BYTES {
            self.ping();
        }
        if self.open.publications.is_empty() {
            self.open.start = self.written_in_all + self.unwritten().len() as u64;
        }
        let bytes = publication.encoded.len();
        (self.open.bytes, self.bytes, self.count) =
            (self.open.bytes + bytes, self.bytes + bytes, self.count + 1);
        self.output.extend_from_slice(&publication.encoded);
        self.open.publications.push(publication);
    }

    /// It must follow the last `push`.
    pub fn end_segment(&mut self) {
        if !self.open.publications.is_empty() {
            self.ping();
        }
    }

    pub fn ping(&mut self) {
        self.output.extend_from_slice(PING);
        self.ended.push_back(std::mem::take(&mut self.open));
    }

    /// For a `PING` that was written before there was a window.
    pub fn await_pong(&mut self) {
        self.ended.push_back(Segment::default());
    }

    /// It must follow the last `ping`. The time allows for all that is ahead on a slow link.
    pub fn set_due_times(&mut self, now: Instant) {
        let due = now + self.round_trip + time_to_send(self.bytes);
        self.ended
            .iter_mut()
            .rev()
            .take_while(|it| it.due.is_none())
            .for_each(|it| it.due = Some(due));
    }

    /// All that the server has sent so far may have waited since then.
    pub fn note_stall(&mut self, began: Instant) {
        self.ping();
        self.ended
            .iter_mut()
            .for_each(|it| it.due = Some(it.due.map_or(began, |due| due.min(began))));
    }

    /// The time from which to count the age of what is read now.
    pub fn arrival(&self, now: Instant) -> Instant {
        self.ended.front().and_then(|oldest| oldest.due).map_or(now, |due| due.min(now))
    }

    /// The server has denied one publication of the oldest segment.
    pub fn note_denial(&mut self) {
        if let Some(oldest) = self.ended.front_mut().filter(|it| it.undenied() > 0) {
            oldest.denied += 1;
            self.count -= 1;
        }
    }

    /// Gives the number of publications that this confirms.
    pub fn note_pong(&mut self) -> u64 {
        let oldest = self.ended.pop_front().unwrap_or_default();
        (self.bytes, self.count) = (self.bytes - oldest.bytes, self.count - oldest.undenied());
        oldest.undenied()
    }

    /// How long the server may be silent.
    pub fn patience(&self) -> Duration {
        let bytes = self.ended.front().map_or(0, |oldest| oldest.bytes);
        SILENCE_MAX + self.round_trip + time_to_send(bytes)
    }

    /// For a connection that was lost.
    pub fn into_remains(self) -> Remains {
        let mut remains = Remains::default();
        for segment in self.ended {
            if segment.start >= self.written_in_all {
                remains.untaken.extend(segment.publications);
            } else if segment.denied > 0 {
                remains.unconfirmed += segment.undenied();
            } else {
                for one in segment.publications {
                    match one.is_pub() {
                        true => remains.untaken.push(Publication { is_unconfirmed: true, ..one }),
                        false => remains.unconfirmed += 1,
                    }
                }
            }
        }
        remains
    }

    /// For one that the server closed over a message beyond this limit, at which it stopped reading.
    /// That message is in the oldest segment, but a like one may have passed before the limit fell.
    pub fn into_remains_after_violation(mut self, payload_bytes_max: usize) -> Remains {
        let Segment { publications: mut oldest, denied, .. } =
            self.ended.pop_front().unwrap_or_default();
        let is_over = |one: &Publication| one.payload_bytes > payload_bytes_max;
        let first = oldest.iter().position(is_over).unwrap_or(0);
        let last = oldest.iter().rposition(is_over).unwrap_or(oldest.len());
        let mut untaken = oldest.split_off(last);
        untaken.extend(self.ended.into_iter().flat_map(|segment| segment.publications));
        let taken = (first as u64).saturating_sub(denied);
        Remains { taken, unconfirmed: (last as u64).saturating_sub(denied) - taken, untaken }
    }
}

fn time_to_send(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND_MIN)
}

impl Segment {
    fn undenied(&self) -> u64 {
        self.publications.len() as u64 - self.denied
    }
}

#[cfg(test)]
mod tests {
    use super::super::time::Lifetime;
    use super::*;

    fn window(sizes: &[usize]) -> Window {
        let mut window = Window::default();
        for &payload_bytes in sizes {
            let encoded = vec![b' '; payload_bytes];
            window.push(Publication {
                encoded,
                payload_bytes,
                heard_at: Instant::now(),
                lifetime: Some(Lifetime { stale_at: Instant::now(), expires_at: None }),
                inbox: None,
                is_unconfirmed: false,
            });
        }
        window.end_segment();
        window
    }

    fn summary(Remains { taken, unconfirmed, untaken }: Remains) -> (u64, u64, Vec<usize>) {
        (taken, unconfirmed, untaken.iter().map(|one| one.payload_bytes).collect())
    }

    #[test]
    fn only_what_the_server_cannot_have_taken_may_be_sent_again() {
        let after_violation =
            |sizes, limit| summary(window(sizes).into_remains_after_violation(limit));
        assert_eq!(
            after_violation(&[10, 5000, 10, 5000, 20], 2000),
            (1, 0, vec![5000, 10, 5000, 20])
        );
        assert_eq!(after_violation(&[10, 5000, 5000, 20], 2000), (1, 1, vec![5000, 20]));
        assert_eq!(after_violation(&[10, 5000, 20], 9000), (0, 2, vec![20]));

        let mut lost = window(&[5000, 4000, 3000]);
        lost.note_written(5000 + PING.len() + 1);
        assert_eq!((lost.note_pong(), lost.count()), (1, 2));
        assert_eq!(summary(lost.into_remains()), (0, 1, vec![3000]));
    }
}
