//! The shared memory. A client can change any byte at any time, so the broker makes no reference to
//! it but to atomics.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, Range};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

use crate::cursor::RING_BYTES;
use crate::pieces::{for_each, total_bytes};

/// A whole number of pages of any size.
const CONTROL_BYTES: usize = 64 * 1024;
const LANE_BYTES: usize = CONTROL_BYTES + 2 * RING_BYTES;

/// Processors fetch cache lines in pairs.
const WORD_STRIDE: usize = 128;
const WORDS_PER_RING: usize = 4;

/// The four words of the receipts follow both rings' words, in one cache line.
const RECEIPTS_AT: usize = 2 * WORDS_PER_RING * WORD_STRIDE;

/// Counted from the tail.
#[cfg(target_arch = "x86_64")]
const PREPARED_LINES: Range<usize> = 4..8;

/// The most that is best copied with one call, into or out of a ring.
pub const COPY_STEP_BYTES: usize = 2048;

const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

/// One ring's part of a lane.
#[derive(Clone)]
pub struct Ring {
    map: Arc<MmapRaw>,
    words_at: usize,
    bytes_at: usize,
}

pub fn create() -> io::Result<OwnedFd> {
    // Growing a file past the limit raises SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|bytes| bytes < LANE_BYTES as u64) {
        let why = format!("the limit on file size is under a lane's {LANE_BYTES} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    let file = fs::memfd_create("fims-lane", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, LANE_BYTES as u64)?;
    fs::fcntl_add_seals(&file, SEALS)?;
    Ok(file)
}

/// Gives the up ring and the down ring.
pub fn map(file: &OwnedFd) -> io::Result<[Ring; 2]> {
    // In a file that could shrink, an access could end the process.
    if !fs::fcntl_get_seals(file)?.contains(SEALS) || fs::fstat(file)?.st_size != LANE_BYTES as _ {
        return Err(io::Error::other("the lane's memory is not sealed at its size"));
    }
    let map = Arc::new(MmapOptions::new().len(LANE_BYTES).map_raw(file)?);
    // A huge page would make the untouched part resident. Kernels without them refuse the advice.
    let _ = map.advise(Advice::NoHugePage);
    Ok([0, 1].map(|index| Ring {
        map: map.clone(),
        words_at: index * WORDS_PER_RING * WORD_STRIDE,
        bytes_at: CONTROL_BYTES + index * RING_BYTES,
    }))
}

impl Ring {
    #[inline]
    pub fn tail(&self) -> &AtomicU64 {
        self.word::<0>()
    }

    #[inline]
    pub fn head(&self) -> &AtomicU64 {
        self.word::<1>()
    }

    /// In the down ring, how many bytes the reader has taken and not yet handed to its program.
    #[inline]
    pub fn in_hand(&self) -> &AtomicU64 {
        self.word::<2>()
    }

    /// In the up ring, how many packets the client has sent on its socket that are not yet routed.
    #[inline]
    pub fn socket_packets(&self) -> &AtomicU64 {
        self.word::<2>()
    }

    /// Takes the whole lane out of what `mlockall` has locked.
    pub fn unlock(&self) {
        // A failure only leaves it locked.
        let _ = self.map.unlock();
    }

    /// The lane's, which either ring shows.
    #[inline]
    pub fn receipts(&self) -> &[AtomicU64; 4] {
        // SAFETY: they are aligned, lie in the mapping that `self` keeps, and are only used as
        // atomics in this process.
        unsafe { &*self.map.as_mut_ptr().add(RECEIPTS_AT).cast() }
    }

    /// Copies the pieces into the ring one after another, round its end if need be.
    #[inline(always)]
    pub fn store(&self, offset: usize, pieces: &[impl Deref<Target = [u8]>]) {
        let Some(place) = self.place_of(offset, total_bytes(pieces)) else {
            return for_each(pieces, {
                let mut offset = offset;
                move |piece| offset = self.store_round_end(offset % RING_BYTES, piece)
            });
        };
        let mut at = place.cast::<u8>();
        for_each(
            pieces,
            #[inline(always)]
            |piece| {
                // SAFETY: all the pieces fit in the ring from that place on, and none is a part of it.
                unsafe { copy(piece, at) };
                at = at.wrapping_add(piece.len());
            },
        );
    }

    /// Takes the cache lines that the next writes will need from the reader's core, which would
    /// otherwise be done while a write is being published.
    #[inline(always)]
    pub fn prepare(&self, offset: usize) {
        #[cfg(target_arch = "x86_64")]
        for line in PREPARED_LINES {
            let at = self.start().wrapping_add(offset % RING_BYTES + line * 64);
            // SAFETY: it is a hint, which neither reads nor faults, whatever the address.
            unsafe {
                std::arch::asm!("prefetchw [{}]", in(reg) at, options(nostack, preserves_flags))
            };
        }
        let _ = offset;
    }

    /// Gives where it ends.
    #[cold]
    #[inline(never)]
    fn store_round_end(&self, offset: usize, bytes: &[u8]) -> usize {
        assert!(bytes.len() <= RING_BYTES);
        let (first, rest) = bytes.split_at(bytes.len().min(RING_BYTES - offset));
        for (at, part) in [(self.start().wrapping_add(offset), first), (self.start(), rest)] {
            // SAFETY: the first part ends within the ring, and the other is shorter than the ring.
            // No slice points into it.
            unsafe { copy_long(part.as_ptr(), at, part.len()) };
        }
        offset + bytes.len()
    }

    /// Copies out of the ring, round its end if need be.
    #[inline]
    pub fn load(&self, offset: usize, bytes: &mut [u8]) {
        assert!(bytes.len() <= RING_BYTES);
        let offset = offset % RING_BYTES;
        let (first, rest) = bytes.split_at_mut(bytes.len().min(RING_BYTES - offset));
        let at = self.start().wrapping_add(offset);
        // SAFETY: both parts lie within the ring, into which no slice points. A write by
        // the other process meanwhile changes only which bytes are copied, and all are valid.
        unsafe {
            copy_long(at, first.as_mut_ptr(), first.len());
            if !rest.is_empty() {
                copy_long(self.start(), rest.as_mut_ptr(), rest.len());
            }
        }
        // Or the compiler could read the ring again in place of the copy.
        compiler_fence(Ordering::SeqCst);
    }

    /// Copies bytes of another ring into this one, round the end of either if need be.
    pub fn store_from(&self, mut offset: usize, other: &Self, mut from: Range<usize>) {
        while !from.is_empty() {
            let (source, target) = (from.start % RING_BYTES, offset % RING_BYTES);
            let count = from.len().min(RING_BYTES - source.max(target));
            // SAFETY: each stretch lies within its ring, and the rings are apart. A
            // write by another meanwhile changes only which bytes are copied, and all are valid.
            unsafe { copy_long(other.start().add(source), self.start().add(target), count) };
            (offset, from.start) = (offset + count, from.start + count);
        }
    }

    /// Where these bytes lie, unless they go round the end.
    #[inline]
    pub fn place_of(&self, offset: usize, bytes: usize) -> Option<*mut [u8]> {
        let offset = offset % RING_BYTES;
        (bytes <= RING_BYTES - offset)
            .then(|| std::ptr::slice_from_raw_parts_mut(self.start().wrapping_add(offset), bytes))
    }

    /// Gives these whole pages back to the system. They read as zeros afterwards.
    pub fn release(&self, pages: Range<usize>) {
        assert!(pages.end <= RING_BYTES);
        let start = self.bytes_at + pages.start;
        // SAFETY: they are within the ring, into which no slice points. A failure only leaves them
        // resident.
        let _ =
            unsafe { self.map.unchecked_advise_range(UncheckedAdvice::Remove, start, pages.len()) };
    }

    #[inline]
    fn word<const INDEX: usize>(&self) -> &AtomicU64 {
        const { assert!(INDEX < WORDS_PER_RING) };
        let word = self.map.as_mut_ptr().wrapping_add(self.words_at + INDEX * WORD_STRIDE);
        // SAFETY: it is aligned, lies in the mapping that `self` keeps, and is only used as an
        // atomic in this process.
        unsafe { AtomicU64::from_ptr(word.cast()) }
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.bytes_at)
    }
}

/// A frame's strings are short, and two moves that overlap cost far less than a call.
///
/// # Safety
///
/// `to` must be valid for writing that many bytes, and apart from them.
#[inline(always)]
unsafe fn copy(bytes: &[u8], to: *mut u8) {
    let (from, count) = (bytes.as_ptr(), bytes.len());
    macro_rules! both_ends {
        ($size:literal) => {{
            to.copy_from_nonoverlapping(from, $size);
            to.add(count - $size).copy_from_nonoverlapping(from.add(count - $size), $size);
        }};
    }
    // SAFETY: each move stays within the first `count` bytes of both.
    unsafe {
        match count {
            0 => {}
            2..4 => both_ends!(2),
            4..8 => both_ends!(4),
            8..16 => both_ends!(8),
            16..=32 => both_ends!(16),
            _ => copy_long(from, to, count),
        }
    }
}

/// For more than a step at once, glibc has an instruction that some processors run several times
/// slower between memory that other cores hold.
///
/// # Safety
///
/// Both must be valid for that many bytes, and apart.
#[inline(always)]
unsafe fn copy_long(from: *const u8, to: *mut u8, count: usize) {
    let mut done = 0;
    // SAFETY: each step stays within the first `count` bytes of both.
    unsafe {
        while count - done > COPY_STEP_BYTES {
            // Or the compiler could expand a copy of a known size into that instruction.
            let step = std::hint::black_box(COPY_STEP_BYTES);
            to.add(done).copy_from_nonoverlapping(from.add(done), step);
            done += COPY_STEP_BYTES;
        }
        to.add(done).copy_from_nonoverlapping(from.add(done), count - done);
    }
}
