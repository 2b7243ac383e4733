//! Reading a socket that has been found readable.
//!
//! Small packets cost by the packet, so many are taken at once into the pool. Large ones cost by
//! the byte, so each goes through the same warm slot and is routed before the next is read.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use super::interface::{Peer, Worker};
use super::memory::{LARGE_PACKET_BYTES, POOL_BUFFERS, Pool};
use super::output::Output;
use crate::sys::mmsg::{last_errno, message_header};
use crate::sys::{Bells, UnixTransport, Zero};
use fims_broker_logic::Received;

/// What one connection may have read through the slot in a turn, so that others get theirs.
const SLOT_TURN_BYTES: usize = 512 * 1024;

/// This many small packets in a row end a connection's spell of large ones.
const SMALL_STREAK: u8 = 8;

/// What a connection's last packets were like.
#[derive(Clone, Copy, Default)]
pub struct RecentSizes {
    small_packets_to_go: u8,
}

impl RecentSizes {
    pub fn is_large(self) -> bool {
        self.small_packets_to_go > 0
    }

    #[inline]
    pub fn note(&mut self, packet_bytes: usize) {
        self.small_packets_to_go = match packet_bytes > LARGE_PACKET_BYTES {
            true => SMALL_STREAK,
            false => self.small_packets_to_go.saturating_sub(1),
        };
    }
}

/// Whether there will be more to read.
pub enum Outcome {
    Open,
    Ended(Option<io::Error>),
}

/// One connection that has been found readable.
pub struct Ready<'a> {
    pub key: usize,
    pub peer: &'a Peer,
    pub sizes: &'a mut RecentSizes,
}

impl Ready<'_> {
    pub fn read_large(
        &mut self,
        io: &mut Output<impl Bells>,
        slot: &mut [u8],
        worker: &mut Worker,
    ) -> Outcome {
        let mut turn_bytes = 0;
        while turn_bytes < SLOT_TURN_BYTES && self.sizes.is_large() {
            match net::recv(&self.peer.transport, &mut *slot, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return self.after_zeros(1, io, worker),
                Ok((bytes, _)) => {
                    io.moved.read_bytes += bytes as u64;
                    self.sizes.note(bytes);
                    turn_bytes += bytes;
                    worker.handle_packets(io, &[Received { key: self.key, bytes: &slot[..bytes] }]);
                }
                Err(errno) => return after_error(self.peer, errno),
            }
        }
        Outcome::Open
    }

    /// Makes sense of `count` reads in a row that gave no bytes.
    pub fn after_zeros(
        &mut self,
        count: usize,
        io: &mut Output<impl Bells>,
        worker: &mut Worker,
    ) -> Outcome {
        match self.peer.transport.explain_zero() {
            Zero::End => return Outcome::Ended(None),
            Zero::Nothing => {}
            Zero::EmptyPacket => {
                (0..count).for_each(|_| {
                    worker.handle_packets(io, &[Received { key: self.key, bytes: &[] }])
                });
            }
        }
        Outcome::Open
    }
}

pub fn after_error(peer: &Peer, errno: Errno) -> Outcome {
    peer.transport.note_read_error(errno);
    match errno {
        // A client that closes with unread input causes one reset before its last packets.
        Errno::AGAIN
        | Errno::INTR
        | Errno::CANCELED
        | Errno::CONNRESET
        | Errno::NOBUFS
        | Errno::NOMEM => Outcome::Open,
        _ => Outcome::Ended(Some(errno.into())),
    }
}

/// The pool, filled by `recvmmsg`.
pub struct BurstReader {
    pool: Pool,
    /// What the headers point to.
    _buffers: Vec<libc::iovec>,
    headers: Vec<libc::mmsghdr>,
}

impl BurstReader {
    pub fn new(buffer_bytes: usize) -> io::Result<Self> {
        let pool = Pool::new(buffer_bytes)?;
        let mut buffers: Vec<_> = (0..POOL_BUFFERS).map(|index| pool.buffer(index)).collect();
        let headers = buffers.iter_mut().map(|buffer| message_header(buffer, 1)).collect();
        Ok(Self { pool, _buffers: buffers, headers })
    }

    /// Reads one turn's worth, in whichever way suits the connection.
    pub fn read(
        &mut self,
        mut ready: Ready<'_>,
        io: &mut Output<impl Bells>,
        slot: &mut [u8],
        worker: &mut Worker,
    ) -> Outcome {
        if ready.sizes.is_large() {
            return ready.read_large(io, slot, worker);
        }
        let mut packets: ArrayVec<Received<'_>, POOL_BUFFERS> = ArrayVec::new();
        let (count, outcome) = match self.receive(&ready.peer.transport) {
            Ok(count) => (count, Outcome::Open),
            Err(errno) => (0, after_error(ready.peer, errno)),
        };
        let sizes = self.headers[..count].iter().map(|header| header.msg_len as usize).enumerate();
        for (index, bytes) in sizes.clone() {
            io.moved.read_bytes += bytes as u64;
            // SAFETY: the kernel has the pool only during `receive`, which needs `&mut self`.
            let bytes = unsafe { self.pool.packet(index, bytes) };
            packets.push(Received { key: ready.key, bytes });
        }
        // At the end of the input every remaining read gives zero.
        let zeros = packets.iter().rev().take_while(|packet| packet.bytes.is_empty()).count();
        packets.truncate(packets.len() - zeros);
        // A zero among the packets of a client that has hung up is the end, reported early.
        if packets.iter().any(|packet| packet.bytes.is_empty())
            && ready.peer.transport.explain_zero() != Zero::EmptyPacket
        {
            packets.retain(|packet| !packet.bytes.is_empty());
        }
        packets.iter().for_each(|packet| ready.sizes.note(packet.bytes.len()));
        worker.handle_packets(io, &packets);
        drop(packets);
        sizes.for_each(|(index, bytes)| self.pool.forget_packet(index, bytes));
        if zeros > 0 { ready.after_zeros(zeros, io, worker) } else { outcome }
    }

    fn receive(&mut self, socket: &UnixTransport) -> Result<usize, Errno> {
        let (headers, count) = (self.headers.as_mut_ptr(), self.headers.len());
        // SAFETY: each of the `count` headers points to one buffer of the pool, none of which is
        // borrowed.
        let received = unsafe {
            libc::recvmmsg(
                socket.as_fd().as_raw_fd(),
                headers,
                count as _,
                libc::MSG_DONTWAIT as _,
                std::ptr::null_mut(),
            )
        };
        usize::try_from(received).map_err(|_| last_errno())
    }
}
