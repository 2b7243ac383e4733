//! An allocator with no lock and no `malloc`, so that a signal handler may use it whatever its
//! thread was doing. Blocks of each power of two have a stack of free ones, and are never unmapped.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::pages::{map, unmap};

const BLOCK_BYTES_MIN: usize = 32;

/// Anything larger is a mapping of its own.
const BLOCK_BYTES_MAX: usize = 128 << 10;

/// Smaller blocks are mapped this many bytes at a time.
const CHUNK_BYTES: usize = 16 << 10;

/// That of the smallest page.
const ALIGNMENT_MAX: usize = 4096;

/// The bits of a stack's word that hold the top block's address, which has 48 and is a multiple of
/// 32. The others count changes, so that a block which has left and come back is noticed.
const ADDRESS_MASK: u64 = (1 << 43) - 1;

/// For `#[global_allocator]`.
pub struct Allocator;

struct FreeBlocks(AtomicU64);

static FREE: [FreeBlocks; BLOCK_BYTES_MAX.ilog2() as usize + 1] =
    [const { FreeBlocks(AtomicU64::new(0)) }; _];

fn block_bytes(layout: Layout) -> Option<usize> {
    let bytes = layout.size().max(layout.align()).max(BLOCK_BYTES_MIN);
    (bytes <= BLOCK_BYTES_MAX).then(|| bytes.next_power_of_two())
}

impl FreeBlocks {
    fn of(block_bytes: usize) -> &'static Self {
        &FREE[block_bytes.ilog2() as usize]
    }

    fn changed(word: u64, top: u64) -> u64 {
        (word | ADDRESS_MASK).wrapping_add(1) | top & ADDRESS_MASK
    }

    /// # Safety
    ///
    /// The block must be of this stack's size, and unused.
    unsafe fn push(&self, block: *mut u8) {
        let _ = self.0.fetch_update(AcqRel, Acquire, |word| {
            // SAFETY: the caller's.
            unsafe { AtomicU64::from_ptr(block.cast()) }.store(word, Relaxed);
            Some(Self::changed(word, (block.expose_provenance() / BLOCK_BYTES_MIN) as u64))
        });
    }

    fn pop(&self) -> Option<*mut u8> {
        let top = |word| {
            with_exposed_provenance_mut::<u8>((word & ADDRESS_MASK) as usize * BLOCK_BYTES_MIN)
        };
        let popped = self.0.fetch_update(AcqRel, Acquire, |word| {
            let block = NonNull::new(top(word))?;
            // SAFETY: blocks stay mapped. If another thread has taken this one, the exchange fails.
            let below = unsafe { AtomicU64::from_ptr(block.as_ptr().cast()) }.load(Relaxed);
            Some(Self::changed(word, below))
        });
        popped.ok().map(top)
    }
}

// SAFETY: a block is at least as large as its layout, is aligned to its size or to a page, and is
// either on one stack or with one owner.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mapped = |bytes| map(bytes).map_or(null_mut(), NonNull::as_ptr);
        match block_bytes(layout) {
            _ if layout.align() > ALIGNMENT_MAX => null_mut(),
            None => mapped(layout.size()),
            Some(bytes) => FreeBlocks::of(bytes).pop().unwrap_or_else(|| {
                let chunk = mapped(bytes.max(CHUNK_BYTES));
                for offset in (bytes..CHUNK_BYTES).step_by(bytes).filter(|_| !chunk.is_null()) {
                    // SAFETY: it lies in the new chunk, of which only the first block is used.
                    unsafe { FreeBlocks::of(bytes).push(chunk.add(offset)) };
                }
                chunk
            }),
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made it for the same layout.
        unsafe {
            match block_bytes(layout) {
                Some(bytes) => FreeBlocks::of(bytes).push(block),
                None => unmap(block, layout.size()),
            }
        }
    }
}
