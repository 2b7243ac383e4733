//! The two words that govern a ring. The writer moves the tail and the reader the head. Each word
//! also has the flags that the other side sets for its mover, so one atomic exchange both moves a
//! cursor and learns whether to ring a bell, and no wake-up can be lost between the two.

/// The size of each ring. The largest frame fits in half of it.
pub const RING_BYTES: usize = 2 << 20;

/// The most frames in a down ring. What lies there cannot give way to a newer message, so it is no
/// more than a socket holds.
pub const FRAMES_MAX: usize = 2048;

/// A write is taken whole or not at all, and this many bytes of the shortest frames are half a ring.
pub const GATHER_BYTES_MAX: usize = 15 * FRAMES_MAX / 2;

/// A frame of this size is large: a copy of its body costs more than handling it by itself.
pub const LARGE_FRAME_BYTES: usize = 8 * 1024;

/// In the tail: the reader has read all, and awaits a bell.
pub const SLEEPING: u64 = 1 << 48;

/// In the tail: the reader takes nothing more.
pub const CLOSED: u64 = 1 << 49;

/// In the tail: the reader is giving the empty ring's pages back.
pub const RELEASING: u64 = 1 << 50;

/// In the tail: it has begun to, so what the writer has copied in since its last move may be gone.
pub const RELEASED: u64 = 1 << 51;

/// In the head: the writer awaits a bell once the ring is half empty.
pub const WANTS_ROOM: u64 = 1 << 48;

/// An honest peer changes a flag only once or twice during an exchange.
pub const EXCHANGES_MAX: usize = 64;

const LAP: u32 = RING_BYTES as u32;

/// The other side has not kept to the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    /// It has moved its cursor backwards or out of the ring, or has moved ours.
    #[error("a cursor in the lane is out of place")]
    Cursor,
    /// A frame runs past the tail, or is over the message limit.
    #[error("a frame in the lane has impossible lengths")]
    Frame,
}

/// Whether the side that has just moved its cursor must wake the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bell {
    /// The other side has asked for one, and waits until it comes.
    Due,
    /// The other side is not waiting.
    NotDue,
}

/// What a writer keeps a ring's content within.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// The ring's size, as in an up ring.
    Bytes,
    /// That and [`FRAMES_MAX`], as in a down ring.
    BytesAndFrames,
}

/// A place in the stream. Both counts wrap round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub bytes: u32,
    pub frames: u16,
}

/// What lies between a head and a tail.
#[derive(Clone, Copy)]
pub struct Unread {
    pub start: Cursor,
    pub bytes: usize,
    pub frames: usize,
}

impl Cursor {
    #[inline]
    pub fn in_word(word: u64) -> Self {
        Self { bytes: word as u32, frames: (word >> 32) as u16 }
    }

    #[inline]
    pub fn to_word(self) -> u64 {
        u64::from(self.bytes) | u64::from(self.frames) << 32
    }

    #[inline]
    pub fn offset(self) -> usize {
        self.bytes as usize % RING_BYTES
    }

    #[inline]
    pub fn after(self, bytes: usize, frames: usize) -> Self {
        Self {
            bytes: self.bytes.wrapping_add(bytes as u32),
            frames: self.frames.wrapping_add(frames as u16),
        }
    }

    /// The start of the ring, where the writer of an empty one may go on. It is over a lap ahead,
    /// which is how the reader knows.
    #[inline]
    pub fn rewound(self) -> Self {
        Self { bytes: (self.bytes / LAP * LAP).wrapping_add(2 * LAP), ..self }
    }

    /// With this as the head.
    #[inline]
    pub fn up_to(self, tail: Self) -> Result<Unread, Broken> {
        let from = |start: Self| tail.bytes.wrapping_sub(start.bytes);
        let start = if from(self) > LAP { self.rewound() } else { self };
        let frames = tail.frames.wrapping_sub(self.frames).into();
        let unread = Unread { start, bytes: from(start) as usize, frames };
        if unread.bytes <= RING_BYTES { Ok(unread) } else { Err(Broken::Cursor) }
    }
}

impl Unread {
    /// Whether a waiting writer should be woken. Any one write fits then.
    pub fn leaves_room(self) -> bool {
        self.bytes <= RING_BYTES / 2 && self.frames <= FRAMES_MAX / 2
    }
}
