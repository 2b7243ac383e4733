//! A lane: two rings of frames in memory that a broker and one client share. The client writes the
//! up ring and the broker the down ring. `docs/lane.md` has the format.
//!
//! Neither side trusts the other. Each keeps its own cursor in private, checks the other's whenever
//! it looks, and takes lengths and routing fields only from copies of the ring's bytes.

mod cursor;
#[cfg(not(all(test, feature = "loom")))]
mod end;
#[cfg(not(all(test, feature = "loom")))]
mod in_place;
#[cfg(all(test, feature = "loom"))]
mod interleavings;
#[cfg(not(all(test, feature = "loom")))]
mod memory;
#[cfg(all(test, feature = "loom"))]
#[path = "interleavings/memory.rs"]
mod memory;
mod pages;
mod pieces;
#[cfg(all(test, not(feature = "loom")))]
mod races;
mod reader;
mod spin;
mod writer;

pub use self::cursor::{Bell, Broken, FRAMES_MAX, GATHER_BYTES_MAX, LARGE_FRAME_BYTES};
#[cfg(not(all(test, feature = "loom")))]
pub use self::end::{End, RoomBells, Side};
#[cfg(not(all(test, feature = "loom")))]
pub use self::in_place::Lent;
#[cfg(not(all(test, feature = "loom")))]
pub use self::memory::COPY_STEP_BYTES;
pub use self::reader::{Cut, Reader, Sleep};
pub use self::spin::Spin;
pub use self::writer::{Refusal, Room, Writer};
