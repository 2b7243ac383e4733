//! The system calls.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fims_os::SendBuffer;
use fims_os::guest::{above_standard_streams, cancellation};
use fims_wire::extension::BELL;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::timer::coarse_part;
use super::trust::check_server;
use crate::Error;

/// A large packet can fail for a moment for want of contiguous kernel memory.
const SHORTAGE_RETRIES: usize = 100;
const SHORTAGE_DELAY: Duration = Duration::from_millis(1);

const CONNECT_TIMEOUT_MAX: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub struct Socket {
    fd: OwnedFd,
    /// The kernel says this once, to whichever call comes first.
    was_reset: AtomicBool,
}

impl Socket {
    pub fn connect(path: &Path, timeout: Duration) -> io::Result<Self> {
        let socket = net::socket_with(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let socket = above_standard_streams(socket)?;
        SendBuffer::enlarge(&socket)?;
        // This bounds the wait for a place in a full listening queue.
        sockopt::set_socket_timeout(
            &socket,
            Timeout::Send,
            Some(timeout.clamp(Duration::from_micros(1), CONNECT_TIMEOUT_MAX)),
        )?;
        let address = SocketAddrUnix::new(path)?;
        retry_on_intr(|| net::connect(&socket, &address))?;
        check_server(&socket, path)?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, None)?;
        Ok(socket.into())
    }

    pub fn packet_bytes_max(&self) -> io::Result<usize> {
        Ok(SendBuffer::of(self)?.packet_bytes_max())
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
                    cancellation::deferred(|| std::thread::sleep(SHORTAGE_DELAY))
                }
                // Linux 5.10 says "refused" if the broker closes during the send.
                Err(
                    errno @ (Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED | Errno::NOTCONN),
                ) => {
                    self.note_failure(&errno.into());
                    return Err(Error::Disconnected);
                }
                Err(errno) => return Err(io::Error::from(errno).into()),
            }
        }
    }

    /// Says whether it has left, as [`send`](Self::send) does.
    pub fn ring_bell(&self) -> Result<bool, Error> {
        self.send(&[IoSlice::new(BELL)], false)
    }

    pub fn as_owned(&self) -> &OwnedFd {
        &self.fd
    }

    pub fn note_failure(&self, error: &io::Error) {
        self.was_reset.fetch_or(error.kind() == io::ErrorKind::ConnectionReset, Ordering::Relaxed);
    }

    /// Whether the broker closed its end with packets of ours unread. It says so once.
    pub fn take_reset(&self) -> bool {
        let is_pending = sockopt::socket_error(self) == Ok(Err(Errno::CONNRESET));
        self.was_reset.swap(false, Ordering::Relaxed) || is_pending
    }

    /// Whether either side has.
    pub fn has_hung_up(&self) -> bool {
        let mut polled = [PollFd::new(self, PollFlags::RDHUP)];
        poll(&mut polled, Some(&Default::default())) == Ok(1)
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

    /// The same, and keeps any descriptors that came with the packet.
    pub fn receive_with(
        &self,
        buffer: &mut [u8],
        may_wait: bool,
        descriptors: &mut Vec<OwnedFd>,
    ) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let (mut control, mut flags) =
            (RecvAncillaryBuffer::new(&mut space), RecvFlags::CMSG_CLOEXEC);
        flags.set(RecvFlags::DONTWAIT, !may_wait);
        let received = net::recvmsg(self, &mut [IoSliceMut::new(buffer)], &mut control, flags)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                *descriptors = passed.map_while(|it| above_standard_streams(it).ok()).collect();
            }
        }
        Ok(received.bytes)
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

impl From<OwnedFd> for Socket {
    fn from(socket: OwnedFd) -> Self {
        Self { fd: socket, was_reset: false.into() }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}

/// It may return early.
pub fn wait_for(fd: BorrowedFd<'_>, event: PollFlags, timeout: Option<Duration>) -> io::Result<()> {
    wait(&mut [PollFd::new(&fd, event)], timeout)
}

fn wait(descriptors: &mut [PollFd<'_>], timeout: Option<Duration>) -> io::Result<()> {
    let part = timeout.and_then(|left| coarse_part(left).unwrap_or(left).try_into().ok());
    match poll(descriptors, part.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
