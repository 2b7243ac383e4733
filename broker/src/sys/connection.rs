//! One client's socket and its lane, if it has one, and the plain system calls on them. None waits.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use arrayvec::ArrayVec;
use fims_os::SendBuffer;
use fims_wire::extension::BELL;
use fims_wire::stats::Io;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown};

use super::during::During;
use super::lane::{Lane, Output};
use fims_broker_logic::{self as logic, Credentials, PACKETS_MAX, Packets, Stop, Transport, Written};

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub struct Connection {
    socket: OwnedFd,
    lane: OnceLock<Box<Lane>>,
}

/// What tells that a write may succeed again, or that the client has gone.
#[derive(Clone, Copy)]
pub enum RoomEvent {
    Writable,
    RoomBell,
}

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
        Ok((Self { socket, lane: OnceLock::new() }, credentials))
    }

    /// What a successor needs.
    pub fn descriptors(&self, with_lane: bool) -> Vec<BorrowedFd<'_>> {
        let lane = self.lane.get().filter(|_| with_lane);
        let of_lane = lane.into_iter().flat_map(|lane| [lane.memory(), lane.room_socket()]);
        [self.as_fd()].into_iter().chain(of_lane).collect()
    }

    /// Takes those that a predecessor has passed, unless some are missing.
    pub fn inherited(passed: &mut VecDeque<OwnedFd>, has_lane: bool) -> io::Result<Option<Self>> {
        let Some(socket) = passed.pop_front() else { return Ok(None) };
        let lane = match has_lane.then(|| passed.pop_front().zip(passed.pop_front())) {
            None => OnceLock::new(),
            Some(None) => return Ok(None),
            Some(Some((memory, room))) => {
                Box::new(Lane::inherited(memory, room).during("mapping a lane")?).into()
            }
        };
        Ok(Some(Self { socket, lane }))
    }

    /// Whether a driver may write to the socket by itself, in place of [`send`](Self::send).
    #[inline]
    pub fn is_plain_socket(&self) -> bool {
        self.lane.get().is_none()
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

    /// Writes the packets to the lane, or with one system call, or two if the socket fills.
    pub fn send(&self, packets: &Packets<'_>, moved: &mut Io) -> Written {
        if let Some(written) = self.lane.get().and_then(|lane| self.send_by_lane(lane, packets)) {
            moved.written_bytes += packets.bytes_in(written.packets) as u64;
            return written;
        }
        let mut all = packets.iter();
        let written = match (all.next(), all.len()) {
            (Some([only]), 0) => {
                let sent = if only.is_empty() { Ok(()) } else { self.send_one(only) };
                Written { packets: usize::from(sent.is_ok()), stop: sent.err() }
            }
            _ => self.send_many(packets),
        };
        moved.written_bytes += packets.bytes_in(written.packets) as u64;
        written
    }

    /// Begins a wait for room. Where a lane has some already, the socket's shows that at once.
    pub fn await_room(&self) -> RoomEvent {
        match self.lane.get().is_some_and(|lane| lane.await_room()) {
            true => RoomEvent::RoomBell,
            false => RoomEvent::Writable,
        }
    }

    /// What a driver polls for the event.
    pub fn source_of(&self, event: RoomEvent) -> (BorrowedFd<'_>, PollFlags) {
        match (event, self.lane.get()) {
            (RoomEvent::RoomBell, Some(lane)) => (lane.room_socket(), PollFlags::IN),
            _ => (self.as_fd(), PollFlags::OUT),
        }
    }

    /// What a failed write means.
    pub fn stop_for(&self, errno: Errno) -> Stop {
        match errno {
            Errno::AGAIN | Errno::NOBUFS | Errno::NOMEM | Errno::INTR | Errno::CANCELED => {
                Stop::Full
            }
            Errno::MSGSIZE => Stop::TooLarge,
            // Linux 5.10 says "refused" if the client closes during the write.
            Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED | Errno::NOTCONN => {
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

    /// Gives `None` if the packets are for the socket.
    fn send_by_lane(&self, lane: &Lane, packets: &Packets<'_>) -> Option<Written> {
        match lane.output() {
            Output::Ring => {
                let (written, rings) = lane.write(packets);
                // A full socket has bells in it. After any other failure the client would stay
                // connected and hear nothing.
                let fails =
                    || net::send(self, BELL, SEND_FLAGS).is_err_and(|it| it != Errno::AGAIN);
                if rings && fails() || written.stop == Some(Stop::Gone) {
                    self.shut_down();
                }
                Some(written)
            }
            Output::Leftovers => {
                let stop = lane.move_leftovers(|frame| self.send_one(frame)).err()?;
                Some(Written { packets: 0, stop: Some(stop) })
            }
            Output::Socket => None,
        }
    }

    fn send_one(&self, packet: &[u8]) -> Result<(), Stop> {
        net::send(self, packet, SEND_FLAGS).map(drop).map_err(|errno| self.stop_for(errno))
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
                    self.socket.as_raw_fd(),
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
        self.socket.as_fd()
    }
}

// Shutting down a Unix socket cannot fail.
impl Transport for Connection {
    fn shut_down(&self) {
        self.lane.get().inspect(|lane| lane.shut_down());
        let _ = net::shutdown(self, Shutdown::Both);
    }

    fn shut_down_input(&self) {
        // The ring comes first: a client whose bell fails asks it whether its frame will be read.
        self.lane.get().inspect(|lane| lane.shut_down_input());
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
        if let Some(lane) = self.lane.get().filter(|lane| lane.output() == Output::Ring) {
            return lane.unread_bytes();
        }
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request, which sockets know as SIOCOUTQ, writes one `int`. It cannot fail
        // on a Unix socket.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes as usize
    }

    fn groups(&self) -> Vec<u32> {
        groups_of(self.as_fd()).unwrap_or_else(|error| {
            tracing::warn!("a client's groups are unknown, so member_of ignores them: {error}");
            Vec::new()
        })
    }

    fn open_lane(&self, answer: &[u8]) -> io::Result<()> {
        let (lane, room) = Lane::create()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let (mut control, passed) =
            (SendAncillaryBuffer::new(&mut space), [lane.memory(), room.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&passed));
        net::sendmsg(self, &[IoSlice::new(answer)], &mut control, SEND_FLAGS)?;
        self.lane.get_or_init(|| lane.into());
        Ok(())
    }

    #[inline]
    fn lane(&self) -> Option<&dyn logic::Lane> {
        self.lane.get().map(|lane| &**lane as _)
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
