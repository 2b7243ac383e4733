//! The system calls.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use fims_host::SendBuffer;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};

use super::Deadline;
use crate::Error;

/// A large packet can fail for a moment for want of contiguous kernel memory.
const SHORTAGE_RETRIES: usize = 100;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(1);

/// A longer wait is made of several.
const TIMEOUT_MAX: Duration = Duration::from_secs(86_400);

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
        SendBuffer::enlarge(&socket)?;
        // This bounds the wait for a place in a full listening queue.
        sockopt::set_socket_timeout(
            &socket,
            Timeout::Send,
            Some(timeout.clamp(Duration::from_micros(1), TIMEOUT_MAX)),
        )?;
        let address = SocketAddrUnix::new(path)?;
        retry_on_intr(|| net::connect(&socket, &address))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, None)?;
        Ok(Self(socket))
    }

    pub fn packet_bytes_max(&self) -> io::Result<usize> {
        Ok(SendBuffer::of(self)?.packet_bytes_max())
    }

    /// Sends one packet, waiting for room.
    pub fn send(&self, pieces: &[IoSlice<'_>], deadline: Deadline) -> Result<(), Error> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::DONTWAIT, deadline != Deadline::Never);
        let mut retries = 0..SHORTAGE_RETRIES;
        loop {
            match net::sendmsg(self, pieces, &mut SendAncillaryBuffer::default(), flags) {
                Ok(_) => return Ok(()),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) if deadline != Deadline::Never => self.wait_for_room(deadline)?,
                Err(Errno::NOBUFS) if retries.next().is_some() => {
                    std::thread::sleep(SHORTAGE_PAUSE)
                }
                Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN) => {
                    return Err(Error::Disconnected);
                }
                Err(errno) => return Err(io::Error::from(errno).into()),
            }
        }
    }

    /// It may return early.
    pub fn wait_for_room(&self, deadline: Deadline) -> Result<(), Error> {
        let left = deadline.left();
        if left == Some(Duration::ZERO) {
            return Err(Error::TimedOut);
        }
        let left = left.and_then(|left| left.try_into().ok());
        match poll(&mut [PollFd::new(self, PollFlags::OUT)], left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(io::Error::from(errno).into()),
        }
    }

    /// The size of all packets that wait to be read.
    pub fn unread_bytes(&self) -> usize {
        rustix::io::ioctl_fionread(self).map_or(0, |bytes| bytes as usize)
    }

    pub fn shut_down(&self) {
        // It can only fail by being down already.
        let _ = net::shutdown(self, net::Shutdown::Both);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// How a thread waits for one socket's packets.
#[derive(Debug, Default)]
pub struct Waiter {
    busy_poll: Duration,
    /// What the socket was last set to. A repeated time-out then costs no system call.
    socket_timeout: Option<Option<Duration>>,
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
        deadline: Deadline,
    ) -> Result<usize, Error> {
        let (spinning, mut has_seen_end) = (Deadline::after(self.busy_poll), false);
        loop {
            let left = deadline.left();
            let (is_last_try, is_spinning) = (left == Some(Duration::ZERO), !spinning.has_passed());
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
                Err(errno) => return Err(io::Error::from(errno).into()),
            }
        }
    }

    fn set_timeout(&mut self, socket: &Socket, left: Option<Duration>) -> io::Result<()> {
        // Whole milliseconds, so that the time since the call does not make each time-out a new one.
        let timeout = left.map(|left| {
            Duration::from_millis(left.min(TIMEOUT_MAX).as_nanos().div_ceil(1_000_000) as u64)
        });
        if self.socket_timeout != Some(timeout) {
            sockopt::set_socket_timeout(socket, Timeout::Recv, timeout)?;
            self.socket_timeout = Some(timeout);
        }
        Ok(())
    }
}
