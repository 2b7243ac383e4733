//! Routed frames, sorted by subscriber until the end of the turn, so that each subscriber costs
//! one lock and one system call however many frames it gets.
//!
//! Nothing is copied: a run names bytes in one of the turn's packets, and frames that follow each
//! other there share a run. All storage is reused, so a warm worker allocates nothing.

use std::sync::Arc;

use fims_wire::{Dialect, Frame};

use super::outbox::Parcel;
use super::{Peer, Received};

/// A batch to many subscribers is flushed in parts of about this many runs.
const RUNS_MAX: usize = 16 * 1024;

/// What one subscriber's list, and the converted frames, may keep allocated between turns.
const RUNS_KEPT_MAX: usize = 512;
const CONVERTED_BYTES_KEPT_MAX: usize = 64 * 1024;

/// The source of frames that had to be rewritten in the other dialect.
const CONVERTED: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Run {
    /// An index into the turn's packets, or [`CONVERTED`].
    pub source: u32,
    pub start: u32,
    pub end: u32,
    pub frames: u32,
    /// The sender's key, if it would rather wait than lose these.
    pub lossless_sender: Option<u32>,
}

struct Destination<S> {
    /// `None` between turns.
    peer: Option<Arc<Peer<S>>>,
    runs: Vec<Run>,
    /// The last frame staged here, so that overlapping subscriptions give one copy.
    last_frame: u64,
}

pub struct Staging<S> {
    destinations: Vec<Destination<S>>,
    in_use: usize,
    /// By peer slot: where its destination was last. Checked before it is believed.
    hints: Vec<u32>,
    converted: Vec<u8>,
    frame: u64,
    /// The destinations of that frame.
    touched: Vec<usize>,
    runs: usize,
}

/// One subscriber's share of a flush.
pub struct Share<'a, S> {
    pub peer: &'a Arc<Peer<S>>,
    pub runs: &'a [Run],
    packets: &'a [Received<'a>],
    converted: &'a [u8],
}

impl<S> Staging<S> {
    pub fn new() -> Self {
        Self {
            destinations: Vec::new(),
            in_use: 0,
            hints: Vec::new(),
            converted: Vec::new(),
            frame: 0,
            touched: Vec::new(),
            runs: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.runs >= RUNS_MAX
    }

    /// Says that the following calls to [`add`](Self::add) are for another frame.
    #[inline]
    pub fn next_frame(&mut self) {
        self.frame += 1;
        self.touched.clear();
    }

    /// Rewrites the frame of `run` in another dialect.
    pub fn convert(&mut self, frame: &Frame<'_>, dialect: Dialect, run: Run) -> Run {
        let start = self.converted.len() as u32;
        frame.append_to(&mut self.converted, dialect).expect("the fields came out of a frame");
        Run { source: CONVERTED, start, end: self.converted.len() as u32, ..run }
    }

    #[inline]
    pub fn add(&mut self, peer: &Arc<Peer<S>>, run: Run) {
        let is_its_own = |&index: &usize| {
            let held =
                self.destinations.get(index).and_then(|destination| destination.peer.as_ref());
            held.is_some_and(|held| Arc::ptr_eq(held, peer))
        };
        let known = self.hints.get(peer.slot).map(|&index| index as usize).filter(is_its_own);
        let index = known.unwrap_or_else(|| self.open(peer));
        let destination = &mut self.destinations[index];
        if std::mem::replace(&mut destination.last_frame, self.frame) == self.frame {
            return;
        }
        self.touched.push(index);
        match destination.runs.last_mut() {
            // A run within one packet is within the message limit. Converted ones might not be.
            Some(last)
                if last.end == run.start
                    && last.source == run.source
                    && run.source != CONVERTED =>
            {
                last.end = run.end;
                last.frames += 1;
            }
            _ => {
                destination.runs.push(run);
                self.runs += 1;
            }
        }
    }

    /// Sends the frames that follow the last one in its packet, up to `end`, wherever it went.
    #[inline]
    pub fn extend_last(&mut self, end: u32, frames: u32) {
        for &index in &self.touched {
            if let Some(run) = self.destinations[index].runs.last_mut() {
                run.end = end;
                run.frames += frames;
            }
        }
    }

    /// Hands over each subscriber's share, and forgets it.
    pub fn flush(&mut self, packets: &[Received<'_>], mut deliver: impl FnMut(Share<'_, S>)) {
        for destination in &mut self.destinations[..std::mem::take(&mut self.in_use)] {
            if let Some(peer) = &destination.peer.take() {
                deliver(Share {
                    peer,
                    runs: &destination.runs,
                    packets,
                    converted: &self.converted,
                });
            }
            destination.runs.clear();
            destination.runs.shrink_to(RUNS_KEPT_MAX);
        }
        self.converted.clear();
        self.converted.shrink_to(CONVERTED_BYTES_KEPT_MAX);
        self.runs = 0;
    }

    fn open(&mut self, peer: &Arc<Peer<S>>) -> usize {
        let index = self.in_use;
        self.in_use += 1;
        if index == self.destinations.len() {
            self.destinations.push(Destination { peer: None, runs: Vec::new(), last_frame: 0 });
        }
        if peer.slot >= self.hints.len() {
            self.hints.resize(peer.slot + 1, 0);
        }
        self.hints[peer.slot] = index as u32;
        self.destinations[index].peer = Some(peer.clone());
        index
    }
}

impl<'a, S> Share<'a, S> {
    pub fn parcels(&self) -> impl Iterator<Item = Parcel<'a>> + Clone + use<'a, S> {
        let Self { runs, packets, converted, .. } = *self;
        runs.iter().map(move |run| {
            let source = packets.get(run.source as usize).map_or(converted, |packet| packet.bytes);
            Parcel {
                bytes: &source[run.start as usize..run.end as usize],
                frames: run.frames.into(),
                is_lossless: run.lossless_sender.is_some(),
            }
        })
    }
}
