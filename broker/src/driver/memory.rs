//! Receive buffers. Any packet may be the maximum size, so every buffer is; pages that no packet
//! has reached cost nothing.

use std::io;

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

use crate::sys::During;

/// How many small packets one turn takes.
pub const POOL_BUFFERS: usize = 32;

/// A larger packet is better read into the one warm slot than into the next cold pool buffer.
pub const LARGE_PACKET_BYTES: usize = 32 * 1024;

/// Staggers the buffers, so that their first lines do not compete for one cache set.
const STAGGER_BYTES: usize = 320;

pub fn map(bytes: usize) -> io::Result<MmapMut> {
    let map =
        MmapOptions::new().len(bytes).no_reserve_swap().map_anon().during("mapping buffers")?;
    // A huge page would make the untouched part resident. Kernels without them refuse the advice.
    let _ = map.advise(Advice::NoHugePage);
    Ok(map)
}

/// Buffers that the kernel fills with one packet each.
pub struct Pool {
    map: MmapRaw,
    buffer_bytes: usize,
    stride: usize,
}

impl Pool {
    pub fn new(buffer_bytes: usize) -> io::Result<Self> {
        let stride = buffer_bytes.next_multiple_of(4096) + STAGGER_BYTES;
        Ok(Self { map: map(stride * POOL_BUFFERS)?.into(), buffer_bytes, stride })
    }

    pub fn buffer(&self, index: usize) -> libc::iovec {
        assert!(index < POOL_BUFFERS);
        libc::iovec {
            iov_base: self.map.as_mut_ptr().wrapping_add(index * self.stride).cast(),
            iov_len: self.buffer_bytes,
        }
    }

    /// # Safety
    ///
    /// The kernel must not be given this buffer while the slice lives.
    pub unsafe fn packet(&self, index: usize, bytes: usize) -> &[u8] {
        let buffer = self.buffer(index);
        // SAFETY: it lies within the mapping, which is never uninitialised, and the caller rules
        // out writers.
        unsafe { std::slice::from_raw_parts(buffer.iov_base.cast(), bytes.min(buffer.iov_len)) }
    }

    /// Frees the pages that a large packet touched, so that the pool stays small for good.
    pub fn forget_packet(&mut self, index: usize, bytes: usize) {
        if bytes <= LARGE_PACKET_BYTES {
            return;
        }
        let page = rustix::param::page_size();
        let start = (index * self.stride + LARGE_PACKET_BYTES).next_multiple_of(page);
        let end = (index * self.stride + bytes.min(self.buffer_bytes)) / page * page;
        if start < end {
            // SAFETY: these whole pages are inside one buffer, and `&mut self` shows that no slice
            // of it lives. A failure only leaves them resident.
            let _ = unsafe {
                self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start)
            };
        }
    }
}
