//! A socket's send buffer, which bounds the size of a packet.

use std::io;
use std::os::fd::AsFd;

use fims_wire::MESSAGE_BYTES_MAX;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

/// What the kernel keeps back of a send buffer.
const PACKET_RESERVE_BYTES: usize = 32;

/// The size of a send buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendBuffer {
    /// As the kernel counts it, with its own overhead for each packet.
    pub bytes: usize,
}

impl SendBuffer {
    /// Asks for the size that existing programs ask for. The kernel doubles it, within twice
    /// `net.core.wmem_max`.
    pub fn enlarge(socket: impl AsFd) -> io::Result<()> {
        Ok(sockopt::set_socket_send_buffer_size(socket, MESSAGE_BYTES_MAX)?)
    }

    /// What this socket has.
    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        Ok(Self { bytes: sockopt::socket_send_buffer_size(socket)? })
    }

    /// What an enlarged socket gets on this host. It is found by trying, since a container often
    /// cannot read the setting.
    pub fn probe() -> io::Result<Self> {
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Self::enlarge(&socket)?;
        Self::of(&socket)
    }

    /// The largest packet that fits.
    pub fn packet_bytes_max(self) -> usize {
        self.bytes.saturating_sub(PACKET_RESERVE_BYTES)
    }

    /// The value of `net.core.wmem_max` that caps a buffer at this size.
    pub fn wmem_max(self) -> usize {
        self.bytes / 2
    }
}
