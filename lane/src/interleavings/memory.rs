//! A ring of loom's cells, which notices a byte that is read and written at once.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::Cell;
use loom::sync::atomic::AtomicU64;

/// The models never have more than this in a ring, and begin at its start.
const BYTES: usize = 40;

#[derive(Clone)]
pub struct Ring(Arc<([AtomicU64; 4], [Cell<u8>; BYTES])>);

impl Ring {
    #[expect(clippy::arc_with_non_send_sync, reason = "loom runs its threads on one")]
    pub fn new() -> Self {
        Self(Arc::new((Default::default(), std::array::from_fn(|_| Cell::new(0)))))
    }

    pub fn tail(&self) -> &AtomicU64 {
        &self.0.0[0]
    }

    pub fn head(&self) -> &AtomicU64 {
        &self.0.0[1]
    }

    pub fn in_hand(&self) -> &AtomicU64 {
        &self.0.0[2]
    }

    pub fn store(&self, offset: usize, pieces: &[impl Deref<Target = [u8]>]) {
        let bytes = pieces.iter().flat_map(|piece| piece.iter());
        bytes.zip(offset..).for_each(|(&byte, at)| self.0.1[at].set(byte));
    }

    pub fn load(&self, offset: usize, bytes: &mut [u8]) {
        self.0.1[offset..].iter().zip(bytes).for_each(|(cell, byte)| *byte = cell.get());
    }

    pub fn prepare(&self, _offset: usize) {}

    pub fn release(&self, _pages: Range<usize>) {
        self.0.0[3].fetch_add(1, Relaxed);
    }

    pub fn releases(&self) -> u64 {
        self.0.0[3].load(Relaxed)
    }
}
