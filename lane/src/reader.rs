//! The reading side of a ring.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use fims_wire::Dialect;

use crate::cursor::{Broken, CLOSED, Cursor, EXCHANGES_MAX, SLEEPING, Unread, WANTS_ROOM};
use crate::memory::Ring;

const HEADER_BYTES: usize = Dialect::Long.header_bytes();

/// A packet ends with the frame that reaches this size, so it stays in the first-level cache.
const PACKET_BYTES: usize = 16 * 1024;

/// Where a packet ends, if not at its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Nowhere else.
    Never,
    /// Before and after each frame of the broker's own, as on a socket.
    AtAnswers,
    /// After one frame.
    Always,
}

/// Whole frames that have been copied to the start of a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// 0 if the ring is empty.
    pub bytes: usize,
    end: Cursor,
}

/// Frames are [peeked at](Self::peek) and then [consumed](Self::consume).
pub struct Reader {
    ring: Ring,
    head: Cursor,
    /// The tail as it was on closing, so that the writer cannot go on by ignoring the flag.
    last_tail: Option<Cursor>,
}

impl Reader {
    /// It goes on from the cursor in the ring.
    pub(crate) fn new(ring: Ring) -> Self {
        let head = Cursor::in_word(ring.head().load(Acquire));
        Self::between(ring, head, None)
    }

    pub(crate) fn between(ring: Ring, head: Cursor, last_tail: Option<Cursor>) -> Self {
        Self { ring, head, last_tail }
    }

    pub(crate) fn resume(&mut self) {
        *self = Self::new(self.ring.clone());
    }

    /// Copies the next frames. A frame that is longer than the buffer is an error.
    #[inline]
    pub fn peek(&self, buffer: &mut [u8], cut: Cut) -> Result<Packet, Broken> {
        match self.unread()? {
            Unread { bytes: 0, .. } => Ok(Packet { bytes: 0, end: self.head }),
            unread => self.copy_frames(unread, buffer, cut),
        }
    }

    /// Frees a packet's place, and says whether to ring the writer's room bell.
    pub fn consume(&mut self, packet: Packet) -> Result<bool, Broken> {
        let head = std::mem::replace(&mut self.head, packet.end).to_word();
        let (mut expected, mut next) = (head, packet.end.to_word());
        for _ in 0..EXCHANGES_MAX {
            match self.ring.head().compare_exchange(expected, next, AcqRel, Acquire) {
                Ok(_) => return Ok(expected & !next & WANTS_ROOM != 0),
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

    /// Asks for a bell after the next write, unless there is something to read. Gives `None` then,
    /// and otherwise whether the request is a new one.
    pub fn sleep(&self) -> Option<bool> {
        if self.last_tail.is_some() {
            return self.is_empty().then_some(false);
        }
        let word = self.ring.tail().load(Acquire);
        self.head.up_to(Cursor::in_word(word)).ok().filter(|unread| unread.bytes == 0)?;
        if word & SLEEPING != 0 {
            return Some(false);
        }
        self.ring.tail().compare_exchange(word, word | SLEEPING, AcqRel, Acquire).ok().map(|_| true)
    }

    /// Makes further writes fail. What has been published can still be read.
    pub fn close(&mut self) {
        if self.last_tail.is_none() {
            self.ring.tail().fetch_or(CLOSED, AcqRel);
            self.last_tail = Some(Cursor::in_word(self.ring.tail().load(Acquire)));
        }
    }

    /// Closes the ring, and leaves what is in it for the writer to
    /// [take back](crate::Writer::take_back).
    pub fn give_back(&mut self) {
        self.close();
        self.last_tail = Some(self.head);
    }

    #[inline]
    fn unread(&self) -> Result<Unread, Broken> {
        let tail = || Cursor::in_word(self.ring.tail().load(Acquire));
        self.head.up_to(self.last_tail.unwrap_or_else(tail))
    }

    /// Each byte is copied once, and lengths are read from the copy alone.
    fn copy_frames(&self, unread: Unread, buffer: &mut [u8], cut: Cut) -> Result<Packet, Broken> {
        let bytes_max = unread.bytes.min(buffer.len());
        let (buffer, offset) = (&mut buffer[..bytes_max], unread.start.offset());
        let first_bytes = if cut == Cut::Always { HEADER_BYTES } else { PACKET_BYTES };
        let mut copied = first_bytes.min(bytes_max);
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
            let stands_alone = match cut {
                Cut::Never => false,
                Cut::AtAnswers => buffer[end] == 0 || Dialect::Long.is_for_broker(&buffer[end..]),
                Cut::Always => true,
            };
            if !stands_alone || frames == 0 {
                (end, frames) = (end + frame_bytes, frames + 1);
            }
            if stands_alone {
                break;
            }
        }
        match frames {
            0 => Err(Broken::Frame),
            _ => Ok(Packet { bytes: end, end: unread.start.after(end, frames) }),
        }
    }
}

#[inline(always)]
fn frame_bytes(header: &[u8; HEADER_BYTES]) -> Option<usize> {
    let [m, u, r, p, n, _, _, _, body @ ..] = *header;
    let strings: usize = [m, u, r, p, n].map(usize::from).iter().sum();
    (u32::from_le_bytes(body) as usize).checked_add(HEADER_BYTES + strings)
}
