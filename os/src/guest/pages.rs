//! Memory straight from the kernel.

use std::alloc::{Layout, handle_alloc_error};
use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU64;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// Above this limit, a lane and a client's buffers are a small part of what may be locked.
const LITTLE_BYTES_MAX: u64 = 64 << 20;

/// Zeroed bytes that take nothing from a small limit on locked memory.
pub struct Buffer(NonNull<[u8]>);

/// A word that stays shared between a process and its forked children.
pub struct SharedWord(NonNull<AtomicU64>);

// SAFETY: it owns its bytes, as a `Box` does.
unsafe impl Send for Buffer {}
// SAFETY: the same.
unsafe impl Sync for Buffer {}
// SAFETY: it is only used as an atomic.
unsafe impl Send for SharedWord {}
// SAFETY: the same.
unsafe impl Sync for SharedWord {}

/// Whether, after `mlockall`, a library's memory would use up what the program needs.
pub fn may_lock_little_memory() -> bool {
    getrlimit(Resource::Memlock).current.is_some_and(|bytes| bytes <= LITTLE_BYTES_MAX)
        && !capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
}

fn map_anonymous(bytes: usize, sharing: libc::c_int) -> Option<NonNull<u8>> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel chooses an unused place.
    let start = unsafe { libc::mmap(null_mut(), bytes, access, flags, -1, 0) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Zeroed pages.
pub(super) fn map(bytes: usize) -> Option<NonNull<u8>> {
    if !may_lock_little_memory() {
        return map_anonymous(bytes, libc::MAP_PRIVATE);
    }
    // After `mlockall` a new mapping must fit the limit whole, but an unlocked one may grow.
    let page = map_anonymous(1, libc::MAP_PRIVATE)?;
    // SAFETY: nothing else knows the page.
    unsafe {
        libc::munlock(page.as_ptr().cast(), 1);
        match libc::mremap(page.as_ptr().cast(), 1, bytes, libc::MREMAP_MAYMOVE) {
            libc::MAP_FAILED => unmap(page.as_ptr(), 1),
            start => return NonNull::new(start.cast()),
        }
    }
    None
}

/// # Safety
///
/// They must be one whole mapping of this module's, which nothing uses any more.
pub(super) unsafe fn unmap(start: *mut u8, bytes: usize) {
    // SAFETY: the caller's.
    unsafe { libc::munmap(start.cast(), bytes) };
}

impl Buffer {
    /// With no memory left it ends the process, as a `Vec` does.
    pub fn new(bytes: usize) -> Self {
        let start = map(bytes).unwrap_or_else(|| handle_alloc_error(Layout::new::<u8>()));
        Self(NonNull::slice_from_raw_parts(start, bytes))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: it owns the bytes, which began as zeros.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the same.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it owns the mapping.
        unsafe { unmap(self.0.as_ptr().cast(), self.0.len()) }
    }
}

impl SharedWord {
    /// It begins as 0.
    pub fn new() -> io::Result<Self> {
        let page = map_anonymous(size_of::<AtomicU64>(), libc::MAP_SHARED);
        page.map(|page| Self(page.cast())).ok_or_else(io::Error::last_os_error)
    }
}

impl Deref for SharedWord {
    type Target = AtomicU64;

    fn deref(&self) -> &AtomicU64 {
        // SAFETY: it is aligned, lies in the mapping that `self` keeps, and is only used as an atomic.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedWord {
    fn drop(&mut self) {
        // SAFETY: it owns the mapping.
        unsafe { unmap(self.0.as_ptr().cast(), size_of::<AtomicU64>()) }
    }
}
