//! A client's packet socket, moving one packet in each system call or many.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::ensure;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, MMsgHdr, SendFlags};

use super::relay::{self, PACKET_BYTES_MAX};
use super::{LOSS_TIMEOUT, RECEIVE_TIMEOUT};

const PACKETS_PER_CALL: usize = 64;

/// More than this in a call would only cool the cache.
const BYTES_PER_CALL: usize = 64 * 1024;

/// Keeps the buffers' first lines in different cache sets.
const STRIDE_BYTES: usize = PACKET_BYTES_MAX + 320;

pub struct PacketSocket {
    socket: OwnedFd,
    packets_per_call: usize,
    outgoing: Vec<u8>,
    outgoing_ends: Vec<usize>,
    incoming: Vec<u8>,
    incoming_sizes: Vec<usize>,
    handed_out: usize,
}

impl PacketSocket {
    pub fn new(socket: OwnedFd, uses_mmsg: bool) -> anyhow::Result<Self> {
        set_socket_timeout(&socket, Timeout::Recv, Some(RECEIVE_TIMEOUT))?;
        limit_sending(&socket)?;
        let packets_per_call = if uses_mmsg { PACKETS_PER_CALL } else { 1 };
        Ok(Self {
            socket,
            packets_per_call,
            outgoing: Vec::new(),
            outgoing_ends: Vec::new(),
            incoming: vec![0; packets_per_call * STRIDE_BYTES],
            incoming_sizes: Vec::new(),
            handed_out: 0,
        })
    }

    /// Sends the packet that `append` adds to a buffer, now or with those that follow.
    pub fn send(
        &mut self,
        append: impl FnOnce(&mut Vec<u8>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        append(&mut self.outgoing)?;
        self.outgoing_ends.push(self.outgoing.len());
        if self.outgoing_ends.len() == self.packets_per_call
            || self.outgoing.len() >= BYTES_PER_CALL
        {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        if self.outgoing_ends.len() == 1 {
            relay::send(&self.socket, &self.outgoing)?;
        } else {
            let starts = [&0].into_iter().chain(&self.outgoing_ends);
            let packet = |(&start, &end)| [IoSlice::new(&self.outgoing[start..end])];
            let packets = Vec::from_iter(starts.zip(&self.outgoing_ends).map(packet));
            let mut controls = Vec::from_iter(packets.iter().map(|_| Default::default()));
            let pairs = packets.iter().zip(&mut controls);
            let mut headers = Vec::from_iter(pairs.map(|(one, none)| MMsgHdr::new(one, none)));
            let mut sent = 0;
            while sent < headers.len() {
                sent += net::sendmmsg(&self.socket, &mut headers[sent..], SendFlags::NOSIGNAL)?;
            }
        }
        self.outgoing.clear();
        self.outgoing_ends.clear();
        Ok(())
    }

    /// As [`Endpoint::receive`](super::Endpoint::receive).
    pub fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        if self.handed_out == self.incoming_sizes.len() {
            match self.refill(if may_wait { MsgFlags::empty() } else { MsgFlags::MSG_DONTWAIT }) {
                Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
                outcome => outcome?,
            }
        }
        let packet = &self.incoming[self.handed_out * STRIDE_BYTES..]
            [..self.incoming_sizes[self.handed_out]];
        self.handed_out += 1;
        ensure!(!packet.is_empty(), "the server has closed the connection");
        Ok(Some(packet))
    }

    fn refill(&mut self, flags: MsgFlags) -> nix::Result<()> {
        let last_size = self.incoming_sizes.last().map_or(1, |&size| size.max(1));
        let count = (BYTES_PER_CALL / last_size).clamp(1, self.packets_per_call);
        self.incoming_sizes.clear();
        self.handed_out = 0;
        let socket = self.socket.as_raw_fd();
        if count == 1 {
            let buffer = &mut self.incoming[..PACKET_BYTES_MAX];
            self.incoming_sizes.push(nix::sys::socket::recv(socket, buffer, flags)?);
        } else {
            let buffers = self.incoming.chunks_mut(STRIDE_BYTES).take(count);
            let mut buffers = Vec::from_iter(buffers.map(|buffer| [IoSliceMut::new(buffer)]));
            let mut headers = MultiHeaders::<()>::preallocate(count, None);
            let flags = flags | MsgFlags::MSG_WAITFORONE;
            let received = recvmmsg(socket, &mut headers, &mut buffers, flags, None)?;
            self.incoming_sizes.extend(received.map(|packet| packet.bytes));
        }
        Ok(())
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// With a window larger than the sockets, a baseline and the load would wait for each other for
/// ever. This makes it an error.
pub fn limit_sending(socket: impl AsFd) -> rustix::io::Result<()> {
    set_socket_timeout(socket, Timeout::Send, Some(LOSS_TIMEOUT))
}
