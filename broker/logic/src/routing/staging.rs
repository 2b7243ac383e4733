//! Routed frames, sorted by subscriber until the end of the turn, so that each subscriber costs
//! one lock and one system call however many frames it gets.
//!
//! Nothing is copied: a span names bytes in one of the turn's packets, and frames that follow each
//! other there share a span. All storage is reused, so a warm worker allocates nothing.

use std::sync::Arc;

use fims_wire::{Dialect, Frame};

use super::target::Target;
use crate::peer::{Peer, Run};
use crate::types::Received;

/// A batch to many subscribers is flushed in parts of about this many spans.
const SPANS_MAX: usize = 16 * 1024;

/// What one subscriber's list, and the converted frames, may keep allocated between turns.
const SPANS_KEPT_MAX: usize = 512;
const CONVERTED_BYTES_KEPT_MAX: usize = 64 * 1024;

/// The source of frames that had to be rewritten in the other dialect.
const CONVERTED: u32 = u32::MAX;

/// Where a [`Run`] lies.
#[derive(Clone, Copy)]
pub struct Span {
    /// An index into the turn's packets, or [`CONVERTED`].
    pub source: u32,
    pub start: u32,
    pub end: u32,
    pub frames: u32,
    /// The sender's key, if it would rather wait than lose these.
    pub lossless_sender: Option<u32>,
}

struct Destination<T> {
    /// `None` between turns.
    peer: Option<Arc<Peer<T>>>,
    spans: Vec<Span>,
    /// The last frame staged here, so that overlapping subscriptions give one copy.
    last_frame: u64,
}

pub struct Staging<T> {
    destinations: Vec<Destination<T>>,
    in_use: usize,
    /// By peer index: where its destination was last. Checked before it is believed.
    hints: Vec<u32>,
    converted: Vec<u8>,
    frame: u64,
    /// The destinations of that frame.
    touched: Vec<usize>,
    spans: usize,
}

/// What is staged for one subscriber.
pub struct Staged<'a, T> {
    pub peer: &'a Arc<Peer<T>>,
    pub spans: &'a [Span],
    packets: &'a [Received<'a>],
    converted: &'a [u8],
}

impl<T> Staging<T> {
    pub fn new() -> Self {
        Self {
            destinations: Vec::new(),
            in_use: 0,
            hints: Vec::new(),
            converted: Vec::new(),
            frame: 0,
            touched: Vec::new(),
            spans: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.in_use == 0
    }

    pub fn is_full(&self) -> bool {
        self.spans >= SPANS_MAX
    }

    /// Says that the following calls to [`add`](Self::add) are for another frame.
    #[inline]
    pub fn next_frame(&mut self) {
        self.frame += 1;
        self.touched.clear();
    }

    /// Rewrites the frame of `span` in another dialect.
    pub fn convert(&mut self, frame: &Frame<'_>, dialect: Dialect, span: Span) -> Span {
        let start = self.converted.len() as u32;
        frame.append_to(&mut self.converted, dialect).expect("the fields came out of a frame");
        Span { source: CONVERTED, start, end: self.converted.len() as u32, ..span }
    }

    /// Whether the present frame has been added for this peer.
    pub fn has_frame_for(&self, target: &Target<T>) -> bool {
        self.find(target).is_some_and(|index| self.destinations[index].last_frame == self.frame)
    }

    /// Says whether the peer is there. The table can still name one that has left.
    #[inline(always)]
    pub fn add(&mut self, target: &Target<T>, span: Span) -> bool {
        let index = match self.find(target) {
            Some(index) => index,
            None => match self.open(target) {
                Some(index) => index,
                None => return false,
            },
        };
        let destination = &mut self.destinations[index];
        if std::mem::replace(&mut destination.last_frame, self.frame) == self.frame {
            return true;
        }
        self.touched.push(index);
        match destination.spans.last_mut() {
            // A span within one packet is within the message limit. Converted ones might not be.
            Some(last)
                if last.end == span.start
                    && last.source == span.source
                    && span.source != CONVERTED =>
            {
                last.end = span.end;
                last.frames += 1;
            }
            _ => {
                destination.spans.push(span);
                self.spans += 1;
            }
        }
        true
    }

    /// Sends the frames that follow the last one in its packet, up to `end`, wherever it went.
    #[inline]
    pub fn extend_last(&mut self, end: u32, frames: u32) {
        for &index in &self.touched {
            if let Some(span) = self.destinations[index].spans.last_mut() {
                span.end = end;
                span.frames += frames;
            }
        }
    }

    /// Passes on what is staged for each subscriber, and forgets it.
    pub fn flush(&mut self, packets: &[Received<'_>], mut deliver: impl FnMut(Staged<'_, T>)) {
        for destination in &mut self.destinations[..std::mem::take(&mut self.in_use)] {
            if let Some(peer) = &destination.peer.take() {
                deliver(Staged {
                    peer,
                    spans: &destination.spans,
                    packets,
                    converted: &self.converted,
                });
            }
            destination.spans.clear();
            destination.spans.shrink_to(SPANS_KEPT_MAX);
        }
        self.converted.clear();
        self.converted.shrink_to(CONVERTED_BYTES_KEPT_MAX);
        self.spans = 0;
    }

    #[inline(always)]
    fn find(&self, target: &Target<T>) -> Option<usize> {
        let is_its_own = |&index: &usize| {
            let staged =
                self.destinations.get(index).and_then(|destination| destination.peer.as_ref());
            staged.is_some_and(|staged| Arc::as_ptr(staged) == target.peer.as_ptr())
        };
        self.hints.get(target.index).map(|&index| index as usize).filter(is_its_own)
    }

    #[inline(never)]
    fn open(&mut self, target: &Target<T>) -> Option<usize> {
        let peer = target.peer.upgrade().filter(|peer| !peer.has_left())?;
        let index = self.in_use;
        self.in_use += 1;
        if index == self.destinations.len() {
            self.destinations.push(Destination { peer: None, spans: Vec::new(), last_frame: 0 });
        }
        if peer.index >= self.hints.len() {
            self.hints.resize(peer.index + 1, 0);
        }
        self.hints[peer.index] = index as u32;
        self.destinations[index].peer = Some(peer);
        Some(index)
    }
}

impl<'a, T> Staged<'a, T> {
    pub fn runs(&self) -> impl Iterator<Item = Run<'a>> + Clone + use<'a, T> {
        let Self { spans, packets, converted, .. } = *self;
        spans.iter().map(move |span| {
            let source = packets.get(span.source as usize).map_or(converted, |packet| packet.bytes);
            Run {
                bytes: &source[span.start as usize..span.end as usize],
                frames: span.frames.into(),
                is_lossless: span.lossless_sender.is_some(),
            }
        })
    }
}
