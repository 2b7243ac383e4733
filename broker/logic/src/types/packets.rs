//! The packets of one write, as pieces of the buffers in which their frames already lie.

use std::io::IoSlice;

use arrayvec::ArrayVec;

/// The most packets in one write.
pub const PACKETS_MAX: usize = 64;

/// The kernel takes up to 1,024 pieces in a packet.
const PIECES_MAX: usize = 512;

#[derive(Clone, Copy)]
struct Extent {
    first_piece: usize,
    end_piece: usize,
    bytes: usize,
    frames: u64,
}

/// Packets for one client, in order.
pub struct Packets<'a> {
    pieces: ArrayVec<IoSlice<'a>, PIECES_MAX>,
    extents: ArrayVec<Extent, PACKETS_MAX>,
    gather_bytes_max: usize,
}

impl<'a> Packets<'a> {
    /// Pieces share a packet while it stays within `gather_bytes_max`, so 0 keeps them apart.
    #[inline]
    pub fn new(gather_bytes_max: usize) -> Self {
        Self { pieces: ArrayVec::new(), extents: ArrayVec::new(), gather_bytes_max }
    }

    /// One of the broker's own.
    pub fn own(packet: &'a [u8]) -> Self {
        let mut packets = Self::new(0);
        packets.push(packet, 0);
        packets
    }

    /// Adds this many whole messages, or with 0 a first packet that is the broker's own, or says that there is no room for them.
    #[inline]
    pub fn push(&mut self, piece: &'a [u8], frames: u64) -> bool {
        if self.pieces.is_full() {
            return false;
        }
        let first_piece = self.pieces.len();
        let end_piece = first_piece + 1;
        let is_full = self.extents.is_full();
        match self.extents.last_mut() {
            Some(last) if last.bytes + piece.len() <= self.gather_bytes_max && last.frames > 0 => {
                last.end_piece = end_piece;
                last.bytes += piece.len();
                last.frames += frames;
            }
            _ if is_full => return false,
            _ => self.extents.push(Extent { first_piece, end_piece, bytes: piece.len(), frames }),
        }
        self.pieces.push(IoSlice::new(piece));
        true
    }

    pub fn clear(&mut self) {
        self.pieces.clear();
        self.extents.clear();
    }

    /// How many messages the first `packets` hold.
    pub fn frames_in(&self, packets: usize) -> u64 {
        self.extents[..packets].iter().map(|extent| extent.frames).sum()
    }

    /// How many frames each packet holds.
    pub fn frames(&self) -> impl Iterator<Item = u64> {
        self.extents.iter().map(|extent| extent.frames.max(1))
    }

    /// Whether the first packet is the broker's own.
    pub fn begins_with_own(&self) -> bool {
        self.extents.first().is_some_and(|first| first.frames == 0)
    }

    /// The size of the first `packets` together.
    pub fn bytes_in(&self, packets: usize) -> usize {
        self.extents[..packets].iter().map(|extent| extent.bytes).sum()
    }

    /// Each packet's pieces.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[IoSlice<'a>]> {
        self.extents.iter().map(|extent| &self.pieces[extent.first_piece..extent.end_piece])
    }
}
