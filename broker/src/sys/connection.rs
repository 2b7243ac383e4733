//! One client's socket, and the plain system calls on it. None of them waits.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use fims_host::SendBuffer;
use fims_wire::stats::Io;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown};

use super::during::During;
use crate::logic::{Credentials, PACKETS_MAX, Packets, Stop, Transport, Written};

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub struct Connection(OwnedFd);

/// What a read of zero bytes meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zero {
    EmptyPacket,
    /// The client has hung up, but there is more to read.
    Nothing,
    End,
}

impl Connection {
    pub fn accepted(socket: OwnedFd) -> io::Result<(Self, Credentials)> {
        SendBuffer::enlarge(&socket).during("SO_SNDBUF")?;
        let credentials = credentials_of(socket.as_fd())?;
        Ok((Self(socket), credentials))
    }

    /// One that a predecessor accepted.
    pub fn inherited(socket: OwnedFd) -> Self {
        Self(socket)
    }

    pub fn explain_zero(&self) -> Zero {
        if Self::hung_up(&[self]) != [true] {
            return Zero::EmptyPacket;
        }
        // The kernel can report the end just as the last packets arrive, so ask what is left.
        match rustix::io::ioctl_fionread(self) {
            Ok(1..) => Zero::Nothing,
            _ => Zero::End,
        }
    }

    /// Writes the packets with one system call, or two if the socket fills.
    pub fn send(&self, packets: &Packets<'_>, moved: &mut Io) -> Written {
        let mut all = packets.iter();
        let written = match (all.next(), all.len()) {
            (Some([only]), 0) => {
                let sent = match packets.descriptor() {
                    None => net::send(self, only, SEND_FLAGS),
                    Some(descriptor) => self.send_with(only, descriptor),
                };
                Written {
                    packets: usize::from(sent.is_ok()),
                    stop: sent.err().map(|errno| self.stop_for(errno)),
                }
            }
            _ => self.send_many(packets),
        };
        moved.written_bytes += packets.bytes_in(written.packets) as u64;
        written
    }

    /// What a driver polls to learn that a write may succeed again, or that the client has gone.
    pub fn room_event(&self) -> (BorrowedFd<'_>, PollFlags) {
        (self.as_fd(), PollFlags::OUT)
    }

    /// What a failed write means.
    pub fn stop_for(&self, errno: Errno) -> Stop {
        match errno {
            Errno::AGAIN | Errno::NOBUFS | Errno::NOMEM | Errno::INTR | Errno::CANCELED => {
                Stop::Full
            }
            Errno::MSGSIZE => Stop::TooLarge,
            Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN => {
                // Makes sure that its reader learns of the end.
                Self::hung_up(&[self]);
                Stop::Gone
            }
            // The client must not stay connected and hear nothing.
            _ => {
                tracing::warn!("closing a connection that cannot be written to: {errno}");
                self.shut_down();
                Stop::Gone
            }
        }
    }

    #[cold]
    fn send_with(&self, packet: &[u8], descriptor: BorrowedFd<'_>) -> Result<usize, Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [descriptor]);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        net::sendmsg(self, &[IoSlice::new(packet)], &mut control, SEND_FLAGS)
    }

    fn send_many(&self, packets: &Packets<'_>) -> Written {
        let mut headers: ArrayVec<libc::mmsghdr, PACKETS_MAX> = ArrayVec::new();
        // `IoSlice` is guaranteed to be laid out as `iovec`, and the kernel only reads it.
        headers.extend(
            packets
                .iter()
                .map(|pieces| message_header(pieces.as_ptr().cast_mut().cast(), pieces.len())),
        );
        let mut sent = 0;
        // A call that stops part-way does not say why; the next one does.
        while sent < headers.len() {
            let rest = &mut headers[sent..];
            // SAFETY: `rest` is that many headers, and each points into `packets`, which is borrowed.
            let count = unsafe {
                libc::sendmmsg(
                    self.0.as_raw_fd(),
                    rest.as_mut_ptr(),
                    rest.len() as _,
                    SEND_FLAGS.bits() as _,
                )
            };
            match usize::try_from(count) {
                Ok(count) => sent += count,
                Err(_) => {
                    return Written { packets: sent, stop: Some(self.stop_for(last_errno())) };
                }
            }
        }
        Written { packets: sent, stop: None }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

// Shutting down a Unix socket cannot fail.
impl Transport for Connection {
    fn shut_down(&self) {
        let _ = net::shutdown(self, Shutdown::Both);
    }

    fn shut_down_input(&self) {
        let _ = net::shutdown(self, Shutdown::Read);
    }

    fn hung_up(sockets: &[&Self]) -> Vec<bool> {
        let mut polled: Vec<_> =
            sockets.iter().map(|socket| PollFd::new(*socket, PollFlags::RDHUP)).collect();
        // After a failure none counts as hung up, and the caller's next read asks again.
        let _ = retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())));
        let check = |(socket, polled): (&&Self, &PollFd<'_>)| {
            let has_hung_up = polled.revents().contains(PollFlags::RDHUP);
            if has_hung_up {
                // Changes nothing, but wakes a multishot receive that has missed the end.
                socket.shut_down_input();
            }
            has_hung_up
        };
        sockets.iter().zip(&polled).map(check).collect()
    }

    fn unread_bytes(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request, which sockets know as SIOCOUTQ, writes one `int`. It cannot fail
        // on a Unix socket.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes as usize
    }

    fn groups(&self) -> Vec<u32> {
        groups_of(self.as_fd()).unwrap_or_else(|error| {
            tracing::warn!("a client's groups are unknown, so member_of ignores them: {error}");
            Vec::new()
        })
    }
}

/// Through libc, since a pid from another namespace is 0 and rustix's type cannot represent that.
pub fn credentials_of(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    let mut found = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `found`, which is that large.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut found).cast(),
            &mut size,
        )
    };
    if status != 0 {
        return Err(io::Error::last_os_error()).during("SO_PEERCRED");
    }
    Ok(Credentials { pid: found.pid as u32, uid: found.uid, gid: found.gid })
}

fn groups_of(socket: BorrowedFd<'_>) -> io::Result<Vec<u32>> {
    let mut groups: Vec<libc::gid_t> = Vec::new();
    loop {
        let mut size = size_of_val(&groups[..]) as libc::socklen_t;
        // SAFETY: the kernel writes at most `size` bytes to `groups`, which is that large.
        let status = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &mut size,
            )
        };
        match (status, last_errno()) {
            (0, _) => return Ok(groups),
            // The kernel has put the size of the list there, and the list never changes.
            (_, Errno::RANGE) => groups.resize(size as usize / size_of::<libc::gid_t>(), 0),
            (_, errno) => return Err(errno).during("SO_PEERGROUPS"),
        }
    }
}

pub fn message_header(pieces: *mut libc::iovec, count: usize) -> libc::mmsghdr {
    // SAFETY: it has only integers and pointers, for which zero is valid.
    let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
    header.msg_hdr.msg_iov = pieces;
    header.msg_hdr.msg_iovlen = count as _;
    header
}

pub fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

#[cfg(test)]
mod tests {
    use std::io::{IoSliceMut, Read, Write};

    use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

    use super::*;

    #[test]
    fn a_descriptor_arrives_with_its_packet() {
        let (ours, theirs) = crate::sys::host::packet_pair().unwrap();
        let (mut reading, writing) = io::pipe().unwrap();
        let packets = Packets::single(b"answer", Some(writing.as_fd()));
        let written = Connection(ours).send(&packets, &mut Io::default());
        assert_eq!(written, Written { packets: 1, stop: None });

        let (mut packet, mut space) = ([0; 16], [MaybeUninit::uninit(); 64]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut packet)];
        let bytes = net::recvmsg(theirs, buffers, &mut control, RecvFlags::empty()).unwrap().bytes;
        assert_eq!(&packet[..bytes], b"answer");
        let Some(RecvAncillaryMessage::ScmRights(mut passed)) = control.drain().next() else {
            panic!("no descriptor came")
        };
        io::PipeWriter::from(passed.next().unwrap()).write_all(b"!").unwrap();
        reading.read_exact(&mut packet[..1]).unwrap();
        assert_eq!(packet[0], b'!');
    }
}
