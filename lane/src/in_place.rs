//! Sparing a body its copies. A frame's head, which is its header and its strings, is still copied.
#![allow(unsafe_code)]

use parking_lot::MutexGuard;

use crate::cursor::{Bell, Broken, Cursor, LARGE_FRAME_BYTES};
use crate::end::End;
use crate::reader::{HEADER_BYTES, Packet, Reader, frame_bytes};
use crate::writer::Refusal;

/// Where in a header the body's length is.
const BODY_LENGTH_AT: usize = HEADER_BYTES - 4;

/// The next frame of a down ring, whose body the client reads where it lies.
pub struct Lent<'a> {
    end: &'a End,
    reader: MutexGuard<'a, Reader>,
    frame: Large,
    body: *const [u8],
}

#[derive(Clone, Copy)]
struct Large {
    start: Cursor,
    head_bytes: usize,
    bytes: usize,
}

impl End {
    /// If the next frame is large, copies its head to the buffer and gives the frame's size, which
    /// the buffer has room for. It takes nothing, and leaves a broken ring for a read to find.
    #[inline]
    pub fn peek_head(&self, buffer: &mut [u8]) -> Option<usize> {
        Large::peek(&self.reader(), buffer).map(|frame| frame.bytes)
    }

    /// For the broker: moves the next frame to another lane, under the head that was
    /// [copied](Self::peek_head), whatever the ring has in its place by now. It gives `None`, and has
    /// taken nothing, if that lane refuses it. Otherwise the bell is that lane's client's.
    pub fn forward(&self, head: &[u8], to: &End) -> Option<(Bell, Result<(), Broken>)> {
        let (reader, bytes) = (self.reader(), frame_bytes(head.first_chunk()?)?);
        let start =
            reader.unread().ok().filter(|it| (head.len()..=it.bytes).contains(&bytes))?.start;
        let mut writer = to.writer();
        let offset = writer.reserve(bytes, 1).ok()?;
        writer.ring.store(offset, &[head]);
        let body = start.offset() + head.len()..start.offset() + bytes;
        writer.ring.store_from(offset + head.len(), &reader.ring, body);
        writer.advance(bytes, 1);
        let bell = writer.publish().ok()?;
        drop(writer);
        Some((bell, self.consume(reader, Large { start, head_bytes: head.len(), bytes }.packet())))
    }

    /// For a client: as [`peek_head`](Self::peek_head), and lends the body, unless that goes round
    /// the ring's end. No other read can be made meanwhile.
    pub fn lend(&self, buffer: &mut [u8]) -> Option<Lent<'_>> {
        let reader = self.reader();
        let frame @ Large { start, head_bytes, bytes } = Large::peek(&reader, buffer)?;
        let body = reader.ring.place_of(start.offset() + head_bytes, bytes - head_bytes)?;
        Some(Lent { end: self, reader, frame, body })
    }

    /// For a client: sends one frame with this head, whose header gets the body's length. `build`
    /// writes up to `room` bytes of body, and gives how many. It is called only once there is room, and again
    /// if the broker has given the ring's pages back under it.
    /// If it gives more than `room`, nothing is sent.
    pub fn send_built(
        &self,
        head: [&[u8]; 6],
        (room, mut build): (usize, impl FnMut(&mut [u8]) -> usize),
    ) -> Result<Bell, Refusal> {
        let head_bytes: usize = head.iter().map(|piece| piece.len()).sum();
        self.send_by(|writer| {
            let offset = writer.reserve(head_bytes + room, 1)?;
            let length = match writer.ring.place_of(offset + head_bytes, room) {
                // SAFETY: it lies in the mapping, past the tail, where the broker does not read. No
                // other thread writes there while this one has the writer.
                Some(place) => build(unsafe { &mut *place }),
                None => {
                    let mut body = vec![0; room];
                    let length = build(&mut body);
                    writer.ring.store(offset + head_bytes, &[&body[..length.min(room)]]);
                    length
                }
            };
            if length > room {
                writer.take_back();
                return Ok(());
            }
            writer.ring.store(offset, &head);
            writer.ring.store(offset + BODY_LENGTH_AT, &[&(length as u32).to_le_bytes()[..]]);
            writer.advance(head_bytes + length, 1);
            Ok(())
        })
    }
}

impl Lent<'_> {
    /// The size of the whole frame.
    pub fn frame_bytes(&self) -> usize {
        self.frame.bytes
    }

    /// Where it lies.
    pub fn body(&self) -> &[u8] {
        // SAFETY: it lies in the mapping, which the end keeps. The broker does not write there before
        // the head has moved past it, and that takes the reader, which this holds.
        unsafe { &*self.body }
    }

    /// Frees the frame's place. A frame that is only dropped is still the next one.
    pub fn take(self) -> Result<(), Broken> {
        self.end.consume(self.reader, self.frame.packet())
    }
}

impl Large {
    #[inline]
    fn peek(reader: &Reader, buffer: &mut [u8]) -> Option<Self> {
        let unread = reader.unread().ok().filter(|it| it.bytes >= LARGE_FRAME_BYTES)?;
        let (start, bytes_max) = (unread.start, unread.bytes.min(buffer.len()));
        let (header, rest) = buffer.split_first_chunk_mut::<HEADER_BYTES>()?;
        reader.ring.load(start.offset(), header);
        let bytes =
            frame_bytes(header).filter(|it| (LARGE_FRAME_BYTES..=bytes_max).contains(it))?;
        let string_bytes = header[..5].iter().map(|&length| usize::from(length)).sum();
        reader.ring.load(start.offset() + HEADER_BYTES, &mut rest[..string_bytes]);
        Some(Self { start, head_bytes: HEADER_BYTES + string_bytes, bytes })
    }

    fn packet(self) -> Packet {
        Packet { bytes: self.bytes, frames: 1, end: self.start.after(self.bytes, 1) }
    }
}
