//! The newest `pub` of one URI.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use archery::ArcTK;
use fims_wire::{Dialect, Frame};
use rpds::RedBlackTreeMap;

/// What a value costs beyond its frame and its key: their allocations, and a node of the tree.
const OVERHEAD_BYTES: usize = 256;

/// A [canonical](super::canonical) URI.
pub type Key = Arc<[u8]>;

/// A copy costs nothing, and later changes to the original leave it as it was.
pub type Values = RedBlackTreeMap<Key, Arc<LastValue>, ArcTK>;

/// What all values that exist are charged, also those that only a copy of the store still has.
#[derive(Clone, Default)]
pub struct Allocated(Arc<AtomicUsize>);

pub struct LastValue {
    bytes: Vec<u8>,
    pub dialect: Dialect,
    pub sent_at: Instant,
    key_bytes: usize,
    allocated: Allocated,
}

impl Allocated {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl LastValue {
    /// `bytes` must be one frame.
    pub fn new(
        key: &[u8],
        (bytes, dialect): (&[u8], Dialect),
        sent_at: Instant,
        allocated: &Allocated,
    ) -> Self {
        allocated.0.fetch_add(Self::charge_for(key, bytes), Ordering::Relaxed);
        let (key_bytes, allocated) = (key.len(), allocated.clone());
        Self { bytes: bytes.into(), dialect, sent_at, key_bytes, allocated }
    }

    pub fn charge_for(key: &[u8], bytes: &[u8]) -> usize {
        key.len() + bytes.len() + OVERHEAD_BYTES
    }

    pub fn charge(&self) -> usize {
        self.key_bytes + self.bytes.len() + OVERHEAD_BYTES
    }

    /// A device's messages are all much the same size, so this seldom allocates.
    pub fn overwrite(&mut self, (bytes, dialect): (&[u8], Dialect), sent_at: Instant) {
        self.allocated.0.fetch_add(bytes.len().wrapping_sub(self.bytes.len()), Ordering::Relaxed);
        if (bytes.len()..=bytes.len() + bytes.len() / 8).contains(&self.bytes.capacity()) {
            self.bytes.clear();
            self.bytes.extend_from_slice(bytes);
        } else {
            self.bytes = bytes.into();
        }
        (self.dialect, self.sent_at) = (dialect, sent_at);
    }

    /// The frame as its sender wrote it.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn frame(&self) -> Frame<'_> {
        Frame::parse(&self.bytes, self.dialect).expect("it was parsed before it was kept")
    }

    pub fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.sent_at)
    }
}

impl Drop for LastValue {
    fn drop(&mut self) {
        self.allocated.0.fetch_sub(self.charge(), Ordering::Relaxed);
    }
}
