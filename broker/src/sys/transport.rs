//! What carries one client's frames: its socket and, if it has one, its lane. No call here waits.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use fims_lane::{Bell, Room};
use fims_os::SendBuffer;
use fims_wire::extension::BELL;
use fims_wire::stats::Io;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown};

use super::during::During;
use super::lane::Lane;
use super::{credentials, mmsg};
use fims_broker_logic::{self as logic, Credentials, Packets, Stop, Transport, Written};

const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub struct UnixTransport {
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

impl UnixTransport {
    pub fn accepted(socket: OwnedFd) -> io::Result<(Self, Credentials)> {
        SendBuffer::enlarge(&socket).during("SO_SNDBUF")?;
        let credentials = credentials::of_peer(socket.as_fd())?;
        Ok((Self { socket, lane: OnceLock::new() }, credentials))
    }

    /// What a successor needs.
    pub fn descriptors(&self, with_lane: bool) -> Vec<BorrowedFd<'_>> {
        let lane = self.lane.get().filter(|_| with_lane);
        let of_lane = lane.into_iter().flat_map(|lane| [lane.memory(), lane.end.room_socket()]);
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
        let mut all = packets.iter();
        let written = match (self.lane.get(), all.next(), all.len()) {
            (Some(lane), ..) => self.send_by_lane(lane, packets),
            (None, Some([only]), 0) => match net::send(self, only, SEND_FLAGS) {
                Ok(_) => Written { packets: 1, stop: None },
                Err(errno) => Written { packets: 0, stop: Some(self.stop_for(errno)) },
            },
            _ => {
                let (packets, errno) = mmsg::send(self.as_fd(), packets, SEND_FLAGS);
                Written { packets, stop: errno.map(|errno| self.stop_for(errno)) }
            }
        };
        moved.written_bytes += packets.bytes_in(written.packets) as u64;
        written
    }

    /// Begins a wait for room. Where a lane has some already, the socket's shows that at once.
    pub fn await_room(&self) -> RoomEvent {
        match self.lane.get().is_some_and(|lane| lane.end.writer().want_room() == Room::Awaited) {
            true => RoomEvent::RoomBell,
            false => RoomEvent::Writable,
        }
    }

    /// What a driver polls for the event.
    pub fn source_of(&self, event: RoomEvent) -> (BorrowedFd<'_>, PollFlags) {
        match (event, self.lane.get()) {
            (RoomEvent::RoomBell, Some(lane)) => (lane.end.room_socket(), PollFlags::IN),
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

    fn send_by_lane(&self, lane: &Lane, packets: &Packets<'_>) -> Written {
        let (written, bell) = lane.write(packets);
        // A full socket has bells in it. After any other failure the client would stay connected
        // and hear nothing.
        let fails = || net::send(self, BELL, SEND_FLAGS).is_err_and(|errno| errno != Errno::AGAIN);
        if bell == Bell::Due && fails() || written.stop == Some(Stop::Gone) {
            self.shut_down();
        }
        written
    }
}

impl AsFd for UnixTransport {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

// Shutting down a Unix socket cannot fail.
impl Transport for UnixTransport {
    fn shut_down(&self) {
        self.lane.get().inspect(|lane| lane.shut_down());
        let _ = net::shutdown(self, Shutdown::Both);
    }

    fn shut_down_input(&self) {
        // The ring comes first: a client whose bell fails asks it whether its frame will be read.
        self.lane.get().inspect(|lane| lane.end.reader().close());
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
        if let Some(lane) = self.lane.get() {
            return lane.end.writer().unread_bytes();
        }
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request, which sockets know as SIOCOUTQ, writes one `int`. It cannot fail
        // on a Unix socket.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes as usize
    }

    fn groups(&self) -> Vec<u32> {
        credentials::groups_of_peer(self.as_fd()).unwrap_or_else(|error| {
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
