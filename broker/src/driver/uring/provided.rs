//! The pool as a buffer ring, from which multishot receives take a buffer for each packet.

use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use arrayvec::ArrayVec;
use io_uring::cqueue;
use io_uring::types::BufRingEntry;
use memmap2::MmapRaw;

use super::ring::{Completion, Purpose, Ring};
use crate::driver::memory::{self, POOL_BUFFERS, Pool};
use crate::sys::During;
use fims_broker_logic::Received;

pub const GROUP: u16 = 0;

pub struct Provided {
    pool: Pool,
    entries: MmapRaw,
    tail: u16,
}

impl Provided {
    /// # Safety
    ///
    /// [`withdraw`](Self::withdraw) must be called before this is dropped.
    pub unsafe fn offer(ring: &Ring, buffer_bytes: usize) -> io::Result<Self> {
        let entries = memory::map(POOL_BUFFERS * size_of::<BufRingEntry>())?.into();
        let mut provided = Self { pool: Pool::new(buffer_bytes)?, entries, tail: 0 };
        let address = provided.entries.as_mut_ptr() as u64;
        // SAFETY: the mapping is page-aligned and holds that many entries, and the caller keeps it
        // and the pool until they are withdrawn.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(address, POOL_BUFFERS as u16, GROUP, 0)
        }
        .during("registering a buffer ring")?;
        (0..POOL_BUFFERS).for_each(|index| provided.give_back(index));
        provided.publish();
        Ok(provided)
    }

    pub fn withdraw(&self, ring: &Ring) {
        // The group exists, so this cannot fail.
        let _ = ring.submitter().unregister_buf_ring(GROUP);
    }

    /// Lends out the packets that these completions brought, then offers their buffers again.
    ///
    /// # Safety
    ///
    /// The completions must be from this pool's ring, and passed here only once.
    pub unsafe fn lend(
        &mut self,
        completions: &[Completion],
        handle: impl FnOnce(&[Received<'_>]),
    ) {
        let filled =
            completions.iter().filter(|done| done.purpose == Purpose::Receive).filter_map(|done| {
                Some((
                    done.index,
                    usize::from(cqueue::buffer_select(done.flags)?),
                    done.result.unwrap_or(0),
                ))
            });
        let mut packets: ArrayVec<Received<'_>, POOL_BUFFERS> = ArrayVec::new();
        for (key, buffer, bytes) in filled.clone().filter(|&(_, _, bytes)| bytes > 0) {
            // SAFETY: a completion hands its buffer to us, until we give it back below.
            packets.push(Received { key, bytes: unsafe { self.pool.packet(buffer, bytes) } });
        }
        if !packets.is_empty() {
            handle(&packets);
        }
        drop(packets);
        for (_, buffer, bytes) in filled {
            self.pool.forget_packet(buffer, bytes);
            self.give_back(buffer);
        }
        self.publish();
    }

    fn first_entry(&self) -> *mut BufRingEntry {
        self.entries.as_mut_ptr().cast()
    }

    fn give_back(&mut self, index: usize) {
        let buffer = self.pool.buffer(index);
        // SAFETY: it is within the ring, and the kernel does not read at the unpublished tail.
        let entry = unsafe { &mut *self.first_entry().add(usize::from(self.tail) % POOL_BUFFERS) };
        entry.set_addr(buffer.iov_base as u64);
        entry.set_len(buffer.iov_len as u32);
        entry.set_bid(index as u16);
        self.tail = self.tail.wrapping_add(1);
    }

    fn publish(&mut self) {
        // SAFETY: the tail is an aligned field of the first entry, which lives as long as `self`.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.first_entry()).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}
