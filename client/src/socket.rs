//! The system calls.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use fims_wire::MESSAGE_BYTES_MAX;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};

use crate::Error;

/// What the kernel keeps back of a send buffer.
const PACKET_RESERVE_BYTES: usize = 32;

/// A large packet can fail for a moment for want of contiguous kernel memory.
const SHORTAGE_RETRIES: usize = 100;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Socket(OwnedFd);

impl Socket {
    pub fn connect(path: &Path, timeout: Duration) -> io::Result<Self> {
        let socket = net::socket_with(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        sockopt::set_socket_send_buffer_size(&socket, MESSAGE_BYTES_MAX)?;
        // This bounds the wait for a place in a full listening queue.
        sockopt::set_socket_timeout(
            &socket,
            Timeout::Send,
            Some(timeout.max(Duration::from_micros(1))),
        )?;
        let address = SocketAddrUnix::new(path)?;
        retry_on_intr(|| net::connect(&socket, &address))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, None)?;
        Ok(Self(socket))
    }

    pub fn packet_bytes_max(&self) -> io::Result<usize> {
        Ok(sockopt::socket_send_buffer_size(self)?.saturating_sub(PACKET_RESERVE_BYTES))
    }

    /// Sends one packet, waiting for room.
    pub fn send(&self, pieces: &[IoSlice<'_>]) -> Result<(), Error> {
        let mut retries = 0..SHORTAGE_RETRIES;
        loop {
            match net::sendmsg(
                self,
                pieces,
                &mut SendAncillaryBuffer::default(),
                SendFlags::NOSIGNAL,
            ) {
                Ok(_) => return Ok(()),
                Err(Errno::INTR) => {}
                Err(Errno::NOBUFS) if retries.next().is_some() => {
                    std::thread::sleep(SHORTAGE_PAUSE)
                }
                Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN) => {
                    return Err(Error::Disconnected);
                }
                Err(errno) => return Err(Error::Io(errno.into())),
            }
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// How the one receiving thread waits.
#[derive(Debug)]
pub struct Waiter {
    busy_poll: Duration,
    /// What the socket is set to. A repeated time-out then costs no system call.
    socket_timeout: Option<Duration>,
}

impl Waiter {
    pub fn new(busy_poll: Duration) -> Self {
        Self { busy_poll, socket_timeout: None }
    }

    /// Reads one packet, and gives its length.
    pub fn receive(
        &mut self,
        socket: &Socket,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<usize, Error> {
        let started = Instant::now();
        let (mut waited, mut has_seen_end) = (Duration::ZERO, false);
        loop {
            // Whole milliseconds, so that what spinning took does not make each time-out a new one.
            let left = timeout.map(|timeout| {
                timeout.saturating_sub(Duration::from_millis(waited.as_millis() as u64))
            });
            let is_last_try = timeout.is_some_and(|timeout| waited >= timeout);
            let is_spinning = waited < self.busy_poll;
            let flags = if is_spinning || is_last_try {
                RecvFlags::DONTWAIT
            } else {
                self.set_timeout(socket, left)?;
                RecvFlags::empty()
            };
            match net::recv(socket, &mut *buffer, flags) {
                Ok((0, _)) if has_seen_end => return Err(Error::Disconnected),
                // The end, and a reset, can both be reported ahead of the last packets.
                Ok((0, _)) => has_seen_end = true,
                Ok((bytes, _)) => return Ok(bytes),
                Err(Errno::AGAIN) if is_last_try => return Err(Error::TimedOut),
                // The thread that is to answer may need this core.
                Err(Errno::AGAIN) if is_spinning => std::thread::yield_now(),
                Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => {}
                Err(errno) => return Err(Error::Io(errno.into())),
            }
            waited = started.elapsed();
        }
    }

    fn set_timeout(&mut self, socket: &Socket, timeout: Option<Duration>) -> io::Result<()> {
        if self.socket_timeout != timeout {
            sockopt::set_socket_timeout(socket, Timeout::Recv, timeout)?;
            self.socket_timeout = timeout;
        }
        Ok(())
    }
}
