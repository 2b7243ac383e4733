//! The reading side of a ring.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use fims_wire::Dialect;

use crate::cursor::{
    Bell, Broken, CLOSED, Cursor, EXCHANGES_MAX, RELEASED, RELEASING, RING_BYTES, SLEEPING, Unread,
    WANTS_ROOM,
};
use crate::memory::Ring;
use crate::pages::STEP_BYTES;

pub const HEADER_BYTES: usize = Dialect::Long.header_bytes();

/// A packet ends with the frame that reaches this size, so it stays in the first-level cache.
const PACKET_BYTES: usize = 16 * 1024;

/// Where a packet ends, if not at its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Nowhere else.
    Never,
    /// Before and after each frame of the broker's own, as on a socket.
    AtAnswers,
}

/// What came of a reader's wish to sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// There is something to read first.
    Refused,
    /// A bell follows the next write.
    Begun,
    /// It had asked already, or has closed the ring, so no further bell comes of this.
    Continued,
}

/// Whole frames that have been copied to the start of a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    /// 0 if the ring is empty.
    pub bytes: usize,
    #[cfg_attr(all(test, feature = "loom"), expect(dead_code))]
    pub frames: usize,
    pub end: Cursor,
}

/// Frames are first copied out, and then their place is freed.
pub struct Reader {
    pub(crate) ring: Ring,
    head: Cursor,
    /// The tail as it was on closing, so that the writer cannot go on by ignoring the flag.
    last_tail: Option<Cursor>,
}

impl Reader {
    /// It goes on from the cursor in the ring.
    pub(crate) fn new(ring: Ring) -> Self {
        let head = Cursor::in_word(ring.head().load(Acquire));
        Self { ring, head, last_tail: None }
    }

    pub(crate) fn resume(&mut self) {
        *self = Self::new(self.ring.clone());
    }

    /// Copies the next frames. A frame that is longer than the buffer is an error.
    #[inline]
    pub(crate) fn peek(&self, buffer: &mut [u8], cut: Cut) -> Result<Packet, Broken> {
        match self.unread()? {
            Unread { bytes: 0, .. } => Ok(Packet { bytes: 0, frames: 0, end: self.head }),
            unread => self.copy_frames(unread, buffer, cut),
        }
    }

    /// Frees a packet's place. The bell is the writer's room bell.
    pub(crate) fn consume(&mut self, packet: Packet) -> Result<Bell, Broken> {
        let head = std::mem::replace(&mut self.head, packet.end).to_word();
        let (mut expected, mut next) = (head, packet.end.to_word());
        for _ in 0..EXCHANGES_MAX {
            match self.ring.head().compare_exchange(expected, next, AcqRel, Acquire) {
                Ok(_) if expected & !next & WANTS_ROOM != 0 => return Ok(Bell::Due),
                Ok(_) => return Ok(Bell::NotDue),
                Err(found) if found & !WANTS_ROOM == head => {
                    let is_due = self.unread()?.leaves_room();
                    expected = found;
                    next = packet.end.to_word() | if is_due { 0 } else { found & WANTS_ROOM };
                }
                Err(_) => break,
            }
        }
        Err(Broken::Cursor)
    }

    /// Whether a read would give neither frames nor an error.
    pub fn is_empty(&self) -> bool {
        self.unread().is_ok_and(|unread| unread.bytes == 0)
    }

    /// The size of the frames in the ring.
    pub fn unread_bytes(&self) -> usize {
        self.unread().map_or(0, |unread| unread.bytes)
    }

    /// Whether a bell has been asked for, and the writer has not answered that yet.
    pub fn is_sleeping(&self) -> bool {
        self.ring.tail().load(Acquire) & SLEEPING != 0
    }

    /// Asks for a bell after the next write, unless there is something to read.
    pub fn sleep(&self) -> Sleep {
        if self.last_tail.is_some() {
            return if self.is_empty() { Sleep::Continued } else { Sleep::Refused };
        }
        let (tail, word) = (self.ring.tail(), self.ring.tail().load(Acquire));
        match self.head.up_to(Cursor::in_word(word)) {
            Ok(Unread { bytes: 0, .. }) if word & SLEEPING != 0 => Sleep::Continued,
            Ok(Unread { bytes: 0, .. }) => tail
                .compare_exchange(word, word | SLEEPING, AcqRel, Acquire)
                .map_or(Sleep::Refused, |_| Sleep::Begun),
            _ => Sleep::Refused,
        }
    }

    /// Gives back all but the first pages, if the ring is empty. The writer may be copying a frame
    /// in at this moment, so it must be one that knows [`Refusal::Released`](crate::Refusal).
    pub fn release_pages(&self) {
        let (tail, word) = (self.ring.tail(), self.ring.tail().load(Acquire));
        if self.head.up_to(Cursor::in_word(word)).is_ok_and(|unread| unread.bytes == 0)
            && tail.compare_exchange(word, word | RELEASING | RELEASED, AcqRel, Acquire).is_ok()
        {
            self.ring.release(STEP_BYTES..RING_BYTES);
            tail.fetch_and(!RELEASING, AcqRel);
        }
    }

    /// Where the next frame would be. It differs after each read.
    pub fn position(&self) -> u64 {
        self.head.to_word()
    }

    /// Makes further writes fail. What has been published can still be read.
    pub fn close(&mut self) {
        if self.last_tail.is_none() {
            self.ring.tail().fetch_or(CLOSED, AcqRel);
            self.last_tail = Some(Cursor::in_word(self.ring.tail().load(Acquire)));
        }
    }

    #[inline]
    pub(crate) fn unread(&self) -> Result<Unread, Broken> {
        let tail = || Cursor::in_word(self.ring.tail().load(Acquire));
        self.head.up_to(self.last_tail.unwrap_or_else(tail))
    }

    /// Each byte is copied once, and lengths are read from the copy alone.
    fn copy_frames(&self, unread: Unread, buffer: &mut [u8], cut: Cut) -> Result<Packet, Broken> {
        let bytes_max = unread.bytes.min(buffer.len());
        let (buffer, offset) = (&mut buffer[..bytes_max], unread.start.offset());
        let mut copied = PACKET_BYTES.min(bytes_max);
        self.ring.load(offset, &mut buffer[..copied]);
        let (mut end, mut frames) = (0, 0);
        while let Some(header) = buffer[..copied].get(end..).and_then(<[u8]>::first_chunk) {
            let Some(frame_bytes) = frame_bytes(header).filter(|&bytes| bytes <= bytes_max - end)
            else {
                break;
            };
            if end + frame_bytes > copied {
                self.ring.load(offset + copied, &mut buffer[copied..end + frame_bytes]);
                copied = end + frame_bytes;
            }
            let stands_alone = cut == Cut::AtAnswers
                && (buffer[end] == 0 || Dialect::Long.is_for_broker(&buffer[end..]));
            if !stands_alone || frames == 0 {
                (end, frames) = (end + frame_bytes, frames + 1);
            }
            if stands_alone {
                break;
            }
        }
        match frames {
            0 => Err(Broken::Frame),
            _ => Ok(Packet { bytes: end, frames, end: unread.start.after(end, frames) }),
        }
    }
}

#[inline(always)]
pub fn frame_bytes(header: &[u8; HEADER_BYTES]) -> Option<usize> {
    let [m, u, r, p, n, _, _, _, body @ ..] = *header;
    let strings: usize = [m, u, r, p, n].map(usize::from).iter().sum();
    (u32::from_le_bytes(body) as usize).checked_add(HEADER_BYTES + strings)
}
