//! The system calls.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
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

use super::timer::coarse_part;
use crate::Error;

/// A large packet can fail for a moment for want of contiguous kernel memory.
const SHORTAGE_RETRIES: usize = 100;
const SHORTAGE_DELAY: Duration = Duration::from_millis(1);

const CONNECT_TIMEOUT_MAX: Duration = Duration::from_secs(86_400);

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
            Some(timeout.clamp(Duration::from_micros(1), CONNECT_TIMEOUT_MAX)),
        )?;
        let address = SocketAddrUnix::new(path)?;
        retry_on_intr(|| net::connect(&socket, &address))?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, None)?;
        Ok(Self(socket))
    }

    pub fn packet_bytes_max(&self) -> io::Result<usize> {
        Ok(SendBuffer::of(self)?.packet_bytes_max())
    }

    #[cfg(feature = "tokio")]
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Says whether the packet has left. If not, the socket is full.
    pub fn send(&self, pieces: &[IoSlice<'_>], may_wait: bool) -> Result<bool, Error> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::DONTWAIT, !may_wait);
        let mut retries = 0..SHORTAGE_RETRIES;
        loop {
            match net::sendmsg(self, pieces, &mut SendAncillaryBuffer::default(), flags) {
                Ok(_) => return Ok(true),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(false),
                Err(Errno::NOBUFS) if retries.next().is_some() => {
                    std::thread::sleep(SHORTAGE_DELAY)
                }
                Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN) => {
                    return Err(Error::Disconnected);
                }
                Err(errno) => return Err(io::Error::from(errno).into()),
            }
        }
    }

    /// It may return early.
    pub fn wait_until_writable(&self, timeout: Option<Duration>) -> io::Result<()> {
        wait(&mut [PollFd::new(self, PollFlags::OUT)], timeout)
    }

    /// It returns when the other descriptor is readable too, and may return early.
    pub fn wait_until_readable(
        &self,
        other: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let own = PollFd::new(self, PollFlags::IN);
        match other {
            Some(other) => wait(&mut [own, PollFd::new(&other, PollFlags::IN)], timeout),
            None => wait(&mut [own], timeout),
        }
    }

    #[inline]
    pub fn receive(&self, buffer: &mut [u8], may_wait: bool) -> io::Result<usize> {
        let flags = if may_wait { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        Ok(net::recv(self, buffer, flags)?.0)
    }

    pub fn set_receive_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(self, Timeout::Recv, timeout)?)
    }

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

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn wait(descriptors: &mut [PollFd<'_>], timeout: Option<Duration>) -> io::Result<()> {
    let part = timeout.and_then(|left| coarse_part(left).unwrap_or(left).try_into().ok());
    match poll(descriptors, part.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
