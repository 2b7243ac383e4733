//! The writing side of a ring.

use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use fims_wire::Dialect;

use crate::cursor::{
    Bell, Bound, Broken, CLOSED, Cursor, EXCHANGES_MAX, FRAMES_MAX, RELEASED, RELEASING,
    RING_BYTES, SLEEPING, Unread, WANTS_ROOM,
};
use crate::memory::Ring;
use crate::pages::{Pages, STEP_BYTES};
use crate::pieces::total_bytes;
use crate::reader::{HEADER_BYTES, frame_bytes};

/// How often the writer looks whether a reader that never sleeps has emptied the ring. Each look
/// takes a cache line from the reader.
const LOOK_INTERVAL_BYTES: usize = 32 * 1024;

/// Why frames are not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The reader must make room first.
    Full,
    /// The reader has given the ring's pages back meanwhile. [`Writer::acknowledge_release`] lets
    /// the frames be written again.
    Released,
    /// The reader takes nothing more.
    Closed,
    /// The ring is of no more use.
    Broken(Broken),
}

/// What came of a writer's wish for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// The next write has some other answer than [`Refusal::Full`].
    Ready,
    /// The reader will ring the room bell.
    Awaited,
}

impl From<Broken> for Refusal {
    fn from(broken: Broken) -> Self {
        Self::Broken(broken)
    }
}

/// Frames are [pushed](Self::push) and then [published](Self::publish), so the reader never sees a
/// part of one, wherever the writer is stopped or killed.
pub struct Writer {
    pub(crate) ring: Ring,
    frames_max: usize,
    published: Cursor,
    /// It is past `published` by what has been pushed.
    tail: Cursor,
    /// At most this much is unread, since the reader only ever moves on.
    unread_bytes: usize,
    unread_frames: usize,
    /// Smaller writes are refused too until one of this size fits, so they cannot starve it.
    refused_bytes: usize,
    bytes_since_look: usize,
    bytes_since_rewind: usize,
    pages: Pages,
}

impl Writer {
    /// It goes on from the cursor in the ring.
    pub(crate) fn new(ring: Ring, bound: Bound) -> Self {
        let tail = Cursor::in_word(ring.tail().load(Acquire));
        Self {
            ring,
            frames_max: if bound == Bound::Bytes { usize::MAX } else { FRAMES_MAX },
            published: tail,
            tail,
            unread_bytes: RING_BYTES,
            unread_frames: u16::MAX.into(),
            refused_bytes: 0,
            bytes_since_look: 0,
            bytes_since_rewind: 0,
            pages: Pages::new(if tail.bytes == 0 { 0 } else { RING_BYTES }),
        }
    }

    pub(crate) fn resume(&mut self) {
        *self = Self { frames_max: self.frames_max, ..Self::new(self.ring.clone(), Bound::Bytes) };
    }

    /// Copies in these pieces, which together are this many whole frames.
    #[inline(always)]
    pub fn push(
        &mut self,
        pieces: &[impl Deref<Target = [u8]>],
        frames: usize,
    ) -> Result<(), Refusal> {
        let bytes = total_bytes(pieces);
        let offset = self.reserve(bytes, frames)?;
        self.ring.store(offset, pieces);
        self.advance(bytes, frames);
        Ok(())
    }

    /// Gives the place at which this much may be written.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, bytes: usize, frames: usize) -> Result<usize, Refusal> {
        if !self.fits(bytes, frames)
            || self.bytes_since_look >= LOOK_INTERVAL_BYTES
            || self.tail == self.published && self.ring.tail().load(Acquire) & SLEEPING != 0
        {
            self.make_room(bytes, frames)?;
        }
        Ok(self.tail.offset())
    }

    /// Counts what has been written there as pushed.
    #[inline(always)]
    pub(crate) fn advance(&mut self, bytes: usize, frames: usize) {
        self.ring.prepare(self.tail.offset() + bytes);
        self.tail = self.tail.after(bytes, frames);
        self.unread_bytes += bytes;
        self.unread_frames += frames;
        self.bytes_since_look += bytes;
    }

    /// Forgets what is not published, also a rewind, which a reader can follow only to a frame.
    pub(crate) fn take_back(&mut self) {
        self.tail = self.published;
    }

    /// Lets the reader have what was pushed. After an error it has none of that.
    #[inline(always)]
    pub fn publish(&mut self) -> Result<Bell, Refusal> {
        let (published, tail) = (self.published.to_word(), self.tail.to_word());
        if published == tail {
            return Ok(Bell::NotDue);
        }
        let mut expected = published;
        for _ in 0..EXCHANGES_MAX {
            match self.ring.tail().compare_exchange(expected, tail, AcqRel, Acquire) {
                Ok(_) => {
                    self.published = self.tail;
                    return Ok(if expected & SLEEPING != 0 { Bell::Due } else { Bell::NotDue });
                }
                Err(found) if found & !SLEEPING == published => expected = found,
                Err(_) => break,
            }
        }
        self.take_back();
        Err(match self.ring.tail().load(Acquire) {
            word if word & CLOSED != 0 => Refusal::Closed,
            word if word & RELEASED != 0 => Refusal::Released,
            _ => Broken::Cursor.into(),
        })
    }

    /// Says whether the reader has finished giving pages back, so that writes succeed again.
    pub fn acknowledge_release(&mut self) -> bool {
        let acknowledged = |word| (word & RELEASING == 0).then_some(word & !RELEASED);
        let word = self.ring.tail().load(Acquire);
        self.pages = Pages::new(STEP_BYTES);
        acknowledged(word).is_some_and(|next| {
            self.ring.tail().compare_exchange(word, next, AcqRel, Acquire).is_ok()
        })
    }

    /// Gives back all but the first pages, if the ring is empty.
    pub fn release_pages(&mut self) {
        if self.look().is_ok_and(|unread| unread.bytes == 0) {
            self.ring.release(STEP_BYTES..RING_BYTES);
            (self.pages, self.bytes_since_rewind) = (Pages::new(STEP_BYTES), 0);
        }
    }

    /// How many of the frames that the reader has not taken are messages.
    pub fn untaken_messages(&mut self) -> usize {
        let Ok(Unread { start, bytes, .. }) = self.look() else { return 0 };
        let (mut passed, mut messages, mut head) = (0, 0, [0; HEADER_BYTES + 3]);
        while passed < bytes {
            self.ring.load(start.offset() + passed, &mut head);
            messages += usize::from(head[0] > 0 && !Dialect::Long.is_for_broker(&head));
            let [header @ .., _, _, _] = &head;
            passed = passed.saturating_add(frame_bytes(header).unwrap_or(usize::MAX));
        }
        messages
    }

    /// Where the next frame would be. It differs after each write.
    pub fn position(&self) -> u64 {
        self.published.to_word()
    }

    /// Whether the reader takes nothing more. It still reads what was published before.
    pub fn is_closed(&self) -> bool {
        self.ring.tail().load(Acquire) & CLOSED != 0
    }

    /// Asks for the room bell.
    pub fn want_room(&mut self) -> Room {
        self.ring.head().fetch_or(WANTS_ROOM, AcqRel);
        let is_ready = self.is_closed() || self.look().map_or(true, Unread::leaves_room);
        if is_ready { Room::Ready } else { Room::Awaited }
    }

    /// What a reader that gives no receipts has not handed to its program. It is only as true as
    /// the reader is.
    pub fn unread_bytes(&mut self) -> usize {
        let in_hand = self.ring.in_hand().load(Acquire).min(RING_BYTES as u64);
        self.look().map_or(RING_BYTES, |unread| unread.bytes) + in_hand as usize
    }

    #[inline]
    fn fits(&self, bytes: usize, frames: usize) -> bool {
        self.unread_bytes + bytes.max(self.refused_bytes) <= RING_BYTES
            && self.unread_frames + frames <= self.frames_max
    }

    /// Goes back to the start of a ring that is empty, so that a light load stays in a few pages.
    #[cold]
    fn make_room(&mut self, bytes: usize, frames: usize) -> Result<(), Refusal> {
        self.bytes_since_rewind += std::mem::take(&mut self.bytes_since_look);
        let unread = self.look()?;
        if !self.fits(bytes, frames) {
            self.refused_bytes = self.refused_bytes.max(bytes).min(RING_BYTES / 2);
            return Err(if self.is_closed() { Refusal::Closed } else { Refusal::Full });
        }
        self.refused_bytes = 0;
        if unread.start == self.published && unread.bytes == 0 && bytes > 0 {
            self.tail = self.tail.rewound();
            if let Some(pages) = self.pages.rewind(std::mem::take(&mut self.bytes_since_rewind)) {
                self.ring.release(pages);
            }
        }
        Ok(())
    }

    fn look(&mut self) -> Result<Unread, Broken> {
        let head = Cursor::in_word(self.ring.head().load(Acquire));
        // Where frames are not bounded, their count can wrap round.
        let is_further = |unread: &Unread| {
            unread.bytes <= self.unread_bytes
                && (unread.frames <= self.unread_frames || self.frames_max > FRAMES_MAX)
        };
        let Some(unread) = head.up_to(self.tail).ok().filter(is_further) else {
            // So that the next write looks too.
            self.bytes_since_look = LOOK_INTERVAL_BYTES;
            return Err(Broken::Cursor);
        };
        (self.unread_bytes, self.unread_frames) = (unread.bytes, unread.frames);
        Ok(unread)
    }
}
