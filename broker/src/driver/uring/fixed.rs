//! Reading and writing through the worker's registered slot.
//!
//! No operation is ever parked on the slot: each is over when its call returns. So one slot is
//! enough for a worker, and it is always warm.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use arrayvec::ArrayVec;
use bytesize::ByteSize;
use fims_wire::extension::Features;
use fims_wire::stats::Io;
use io_uring::{opcode, squeue, types};
use rustix::io::Errno;

use super::ring::{Generation, Ring};
use crate::driver::interface::{Peer, Registration};
use crate::driver::reader::{self, SlotIo};
use crate::sys::{UnixTransport, host};
use fims_broker_logic::{PACKETS_MAX, Packets, Stop, Writer, Written};

/// The slot's index among the registered buffers.
const SLOT: u16 = 0;

pub struct FixedIo {
    pub ring: Ring,
    pub moved: Io,
    generation: Generation,
    /// The slot's addresses, or none if it is not registered.
    registered: Range<usize>,
    /// Whether a fixed operation can be told to fail rather than wait.
    has_nowait: bool,
}

impl FixedIo {
    /// Registers the slot if it and those of the workers before fit in half the memlock limit.
    /// That limit is per user, and the other half is left for a successor and for other programs.
    pub fn new(
        ring: Ring,
        generation: Generation,
        slot: &mut [u8],
        worker: usize,
    ) -> (Self, Registration) {
        let mut io =
            Self { ring, moved: Io::default(), generation, registered: 0..0, has_nowait: false };
        let locked_bytes = slot.len().next_multiple_of(rustix::param::page_size());
        let limit = host::memlock_bytes();
        if ((worker + 1) * locked_bytes) as u64 > limit / 2 {
            let (slot, limit) = (ByteSize(locked_bytes as u64), ByteSize(limit));
            return (
                io,
                Err(format!(
                    "a worker needs {slot}, and all may take half of the memlock limit of {limit}"
                )),
            );
        }
        let buffer = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
        // SAFETY: the kernel pins the pages, and touches them only during our own fixed operations,
        // each of which has a borrow of the slot.
        if let Err(error) = unsafe { io.ring.submitter().register_buffers(&[buffer]) } {
            return (io, Err(format!("the kernel refused to register: {error}")));
        }
        io.registered = addresses(slot);
        io.has_nowait = generation == Generation::Recent && io.probe_nowait(slot);
        (io, Ok(locked_bytes))
    }

    /// A writer for backlogs, which copies their frames into the slot and writes from there.
    pub fn through<'a>(&'a mut self, slot: &'a mut [u8]) -> impl Writer<UnixTransport> + 'a {
        ThroughSlot { io: self, slot }
    }

    /// A kernel that refuses the flag fails this write, which needs no waiting.
    fn probe_nowait(&mut self, slot: &[u8]) -> bool {
        let Ok((socket, _other)) = host::packet_pair() else { return false };
        let write =
            opcode::WriteFixed::new(fd(&socket), slot.as_ptr(), 1, SLOT).rw_flags(libc::RWF_NOWAIT);
        // SAFETY: the socket and the slot outlive the call.
        unsafe { self.ring.run_now([write.build()].into_iter(), true) }.eq([Ok(1)])
    }

    fn rw_flags(&self) -> i32 {
        if self.has_nowait { libc::RWF_NOWAIT } else { 0 }
    }

    fn is_in_slot(&self, bytes: &[u8]) -> bool {
        let bytes = addresses(bytes);
        self.registered.start <= bytes.start && bytes.end <= self.registered.end
    }

    fn write_entry(&self, socket: &UnixTransport, packet: &[u8]) -> squeue::Entry {
        opcode::WriteFixed::new(fd(socket), packet.as_ptr(), packet.len() as u32, SLOT)
            .rw_flags(self.rw_flags())
            .build()
    }

    /// # Safety
    ///
    /// The entries must write the first of `packets` to `socket`, from memory that is borrowed.
    unsafe fn run_writes(
        &mut self,
        socket: &UnixTransport,
        entries: impl ExactSizeIterator<Item = squeue::Entry>,
        packets: &Packets<'_>,
    ) -> Written {
        let mut written = Written { packets: 0, stop: None };
        // SAFETY: passed on to the caller.
        for result in unsafe { self.ring.run_now(entries, !self.has_nowait) } {
            if let Err(errno) = result {
                written.stop = Some(socket.stop_for(errno));
                break;
            }
            written.packets += 1;
        }
        let bytes = packets.bytes_in(written.packets) as u64;
        self.moved.written_bytes += bytes;
        self.moved.fixed_written_bytes += bytes;
        written
    }
}

impl Writer<UnixTransport> for FixedIo {
    /// Several packets cost less in one `sendmmsg` than in a chain of operations.
    fn write(&mut self, socket: &UnixTransport, packets: &Packets<'_>) -> Written {
        let mut all = packets.iter();
        let is_batch = packets.are_batches() && socket.is_plain_socket();
        match (all.next(), all.len()) {
            (Some([only]), 0) if is_batch && self.has_nowait && self.is_in_slot(only) => {
                let entry = self.write_entry(socket, only);
                // SAFETY: the entry points into `packets`.
                unsafe { self.run_writes(socket, [entry].into_iter(), packets) }
            }
            _ => socket.send(packets, &mut self.moved),
        }
    }
}

impl SlotIo for FixedIo {
    fn moved(&mut self) -> &mut Io {
        &mut self.moved
    }

    fn starts_with_fixed_read(&self) -> bool {
        self.generation == Generation::Linux510 && !self.registered.is_empty()
    }

    fn read(&mut self, peer: &Peer, slot: &mut [u8], is_readable: bool) -> Result<usize, Errno> {
        let socket = &peer.transport;
        let is_fixed = peer.features().contains(Features::BATCH)
            || (is_readable && self.starts_with_fixed_read());
        if !is_fixed || !self.is_in_slot(slot) {
            return reader::read_unregistered(socket, slot, &mut self.moved);
        }
        if !is_readable && !self.has_nowait {
            return Err(Errno::AGAIN);
        }
        let read = opcode::ReadFixed::new(fd(socket), slot.as_mut_ptr(), slot.len() as u32, SLOT);
        let read = read.rw_flags(self.rw_flags()).build();
        // SAFETY: the socket and the slot are borrowed for the whole call.
        let result = unsafe { self.ring.run_now([read].into_iter(), !self.has_nowait) }.next();
        let bytes = result.unwrap_or(Err(Errno::AGAIN))?;
        self.moved.read_bytes += bytes as u64;
        self.moved.fixed_read_bytes += bytes as u64;
        Ok(bytes)
    }
}

struct ThroughSlot<'a> {
    io: &'a mut FixedIo,
    slot: &'a mut [u8],
}

impl Writer<UnixTransport> for ThroughSlot<'_> {
    fn write(&mut self, socket: &UnixTransport, packets: &Packets<'_>) -> Written {
        if !self.io.is_in_slot(self.slot) || !socket.is_plain_socket() {
            return socket.send(packets, &mut self.io.moved);
        }
        let mut entries: ArrayVec<squeue::Entry, PACKETS_MAX> = ArrayVec::new();
        let mut free = &mut *self.slot;
        for pieces in packets.iter() {
            let Some(packet) = free.split_off_mut(..pieces.iter().map(|piece| piece.len()).sum())
            else {
                break;
            };
            let mut filled = 0;
            for piece in pieces {
                packet[filled..filled + piece.len()].copy_from_slice(piece);
                filled += piece.len();
            }
            entries.push(self.io.write_entry(socket, packet));
        }
        // SAFETY: the entries point into the slot, which is borrowed.
        let mut written = unsafe { self.io.run_writes(socket, entries.drain(..), packets) };
        if written.packets < packets.iter().len() {
            written.stop.get_or_insert(Stop::Full);
        }
        written
    }
}

pub fn fd(socket: &impl AsFd) -> types::Fd {
    types::Fd(socket.as_fd().as_raw_fd())
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    let Range { start, end } = bytes.as_ptr_range();
    start.addr()..end.addr()
}
