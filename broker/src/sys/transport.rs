//! What carries one client's frames: its socket, and its lane and its descriptor if it has those. No
//! call here waits.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use fims_lane::{Bell, Room};
use fims_os::SendBuffer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, sockopt};

use super::bells::Bells;
use super::descriptor::Descriptor;
use super::during::During;
use super::lane::Lane;
use super::{credentials, mmsg, unread};
use fims_broker_logic::record::Record;
use fims_broker_logic::{self as logic, Credentials, Forwarded, Packets, Stop, Transport, Written};

pub const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub struct UnixTransport {
    socket: Arc<OwnedFd>,
    lane: OnceLock<Box<Lane>>,
    descriptor: OnceLock<Box<Descriptor>>,
    /// The kernel has said, which it does once, that the client closed with messages unread.
    was_reset: AtomicBool,
}

/// What a driver waits for, beside a socket's input. Each also tells that the client has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    Writable,
    RoomBell,
    DescriptorRoom,
    DescriptorInput,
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
    fn new(socket: OwnedFd) -> Self {
        let socket = Arc::new(socket);
        Self { socket, lane: OnceLock::new(), descriptor: OnceLock::new(), was_reset: false.into() }
    }

    pub fn accepted(socket: OwnedFd) -> io::Result<(Self, Credentials)> {
        SendBuffer::enlarge(&socket).during("SO_SNDBUF")?;
        let credentials = credentials::of_peer(socket.as_fd())?;
        Ok((Self::new(socket), credentials))
    }

    /// What a successor needs with this `opened` record.
    pub fn descriptors(&self, opened: &Record) -> Vec<BorrowedFd<'_>> {
        let lane = self.lane.get().filter(|_| opened.has_lane());
        let of_lane = lane.into_iter().flat_map(|lane| [lane.memory(), lane.end.room_socket()]);
        let channel =
            self.descriptor.get().filter(|_| opened.has_descriptor()).map(|it| it.channel());
        [self.as_fd()].into_iter().chain(of_lane).chain(channel).collect()
    }

    /// Takes those that a predecessor has passed, unless some are missing.
    pub fn inherited(passed: &mut VecDeque<OwnedFd>, opened: &Record) -> io::Result<Option<Self>> {
        let Some(mut transport) = passed.pop_front().map(Self::new) else { return Ok(None) };
        if opened.has_lane() {
            let Some((memory, room)) = passed.pop_front().zip(passed.pop_front()) else {
                return Ok(None);
            };
            transport.lane =
                Box::new(Lane::inherited(memory, room).during("mapping a lane")?).into();
        }
        if opened.has_descriptor() {
            let Some(channel) = passed.pop_front() else { return Ok(None) };
            transport.descriptor = Box::new(Descriptor::open(transport.as_fd(), channel)?).into();
        }
        Ok(Some(transport))
    }

    fn is_plain_socket(&self) -> bool {
        self.lane.get().is_none() && self.descriptor.get().is_none()
    }

    /// For an error that a read of the socket has given.
    pub fn note_read_error(&self, errno: Errno) {
        if errno == Errno::CONNRESET && self.is_plain_socket() {
            self.was_reset.store(true, Ordering::Relaxed);
        }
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
    pub fn send(&self, packets: &Packets<'_>, bells: &mut impl Bells) -> Written {
        match (self.descriptor.get(), self.lane.get()) {
            (None, Some(lane)) => self.send_by_lane(lane, packets, bells),
            (Some(descriptor), _) if !packets.begins_with_own() => match descriptor.far_end() {
                Ok(far_end) => self.send_by_socket(far_end, packets),
                Err(errno) => Written { packets: 0, stop: Some(self.stop_for(errno)) },
            },
            _ => self.send_by_socket(self.as_fd(), packets),
        }
    }

    /// Writes the next frame of another's lane to this one's.
    pub fn forward_from(
        &self,
        from: &Self,
        head: &[u8],
        bells: &mut impl Bells,
    ) -> Option<Forwarded> {
        let (bell, forwarded) = self.lane.get()?.forward_from(from.lane.get()?, head)?;
        if bell == Bell::Due {
            bells.ring(&self.socket);
        }
        Some(forwarded)
    }

    /// Begins a wait for room. Where a lane has some already, the socket's shows that at once.
    pub fn await_room(&self) -> Awaited {
        match self.lane.get() {
            _ if self.descriptor.get().is_some() => Awaited::DescriptorRoom,
            Some(lane) if lane.end.writer().want_room() == Room::Awaited => Awaited::RoomBell,
            _ => Awaited::Writable,
        }
    }

    /// What a driver polls for the event.
    pub fn source_of(&self, event: Awaited) -> (BorrowedFd<'_>, PollFlags) {
        match (event, self.lane.get(), self.descriptor.get()) {
            (Awaited::RoomBell, Some(lane), _) => (lane.end.room_socket(), PollFlags::IN),
            (Awaited::DescriptorRoom, _, Some(it)) => (it.room_events(), PollFlags::IN),
            (Awaited::DescriptorInput, _, Some(it)) => (it.input_events(), PollFlags::IN),
            _ => (self.as_fd(), PollFlags::OUT),
        }
    }

    /// What a failed write means.
    fn stop_for(&self, errno: Errno) -> Stop {
        match errno {
            Errno::AGAIN | Errno::NOBUFS | Errno::NOMEM | Errno::INTR | Errno::CANCELED => {
                Stop::Full
            }
            Errno::MSGSIZE => Stop::TooLarge,
            // Linux 5.10 says "refused" if the client closes during the write.
            Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED | Errno::NOTCONN => {
                self.was_reset.fetch_or(errno == Errno::CONNRESET, Ordering::Relaxed);
                // Makes sure that its reader learns of the end.
                match self.descriptor.get() {
                    Some(_) => self.shut_down(),
                    None => _ = Self::hung_up(&[self]),
                }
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

    #[inline]
    fn send_by_socket(&self, socket: BorrowedFd<'_>, packets: &Packets<'_>) -> Written {
        let mut all = packets.iter();
        let (packets, errno) = match (all.next(), all.len()) {
            (Some([only]), 0) => match net::send(socket, only, SEND_FLAGS) {
                Ok(_) => (1, None),
                Err(errno) => (0, Some(errno)),
            },
            _ => mmsg::send(socket, packets, SEND_FLAGS),
        };
        Written { packets, stop: errno.map(|errno| self.stop_for(errno)) }
    }

    /// The socket that messages are written to, if they go to one.
    fn message_socket(&self) -> Option<BorrowedFd<'_>> {
        match self.descriptor.get() {
            Some(descriptor) => descriptor.far_end().ok(),
            None => self.lane.get().is_none().then(|| self.as_fd()),
        }
    }

    fn send_with(&self, packet: &[u8], passed: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(passed));
        Ok(net::sendmsg(self, &[IoSlice::new(packet)], &mut control, SEND_FLAGS).map(drop)?)
    }

    fn send_by_lane(&self, lane: &Lane, packets: &Packets<'_>, bells: &mut impl Bells) -> Written {
        let (written, bell) = lane.write(packets);
        if bell == Bell::Due {
            bells.ring(&self.socket);
        }
        if written.stop == Some(Stop::Gone) {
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
        match (self.descriptor.get(), self.lane.get()) {
            (None, Some(lane)) => lane.end.writer().unread_bytes(),
            _ => self.message_socket().map_or(0, unread::charge_of),
        }
    }

    #[inline]
    fn charge_for(&self, packets: usize, bytes: usize) -> usize {
        match (self.descriptor.get(), self.lane.get()) {
            (None, Some(_)) => bytes,
            _ => unread::charge_for(packets, bytes),
        }
    }

    fn was_closed_unread(&self) -> bool {
        let Some(socket) = self.message_socket() else { return false };
        let is_reset = sockopt::socket_error(socket) == Ok(Err(Errno::CONNRESET));
        self.was_reset.fetch_or(is_reset, Ordering::Relaxed) || is_reset
    }

    fn groups(&self) -> Vec<u32> {
        credentials::groups_of_peer(self.as_fd()).unwrap_or_else(|error| {
            tracing::warn!("a client's groups are unknown, so member_of ignores them: {error}");
            Vec::new()
        })
    }

    fn open_lane(&self, answer: &[u8]) -> io::Result<()> {
        let (lane, room) = Lane::create()?;
        self.send_with(answer, &[lane.memory(), room.as_fd()])?;
        self.lane.get_or_init(|| lane.into());
        Ok(())
    }

    #[inline]
    fn lane(&self) -> Option<&dyn logic::Lane> {
        self.lane.get().map(|lane| &**lane as _)
    }

    fn open_descriptor(&self, answer: &[u8]) -> io::Result<()> {
        let (descriptor, channel) = Descriptor::create(self.as_fd())?;
        self.send_with(answer, &[channel.as_fd()])?;
        self.descriptor.get_or_init(|| descriptor.into());
        Ok(())
    }

    #[inline]
    fn descriptor(&self) -> Option<&dyn logic::Descriptor> {
        self.descriptor.get().map(|_| self as _)
    }
}

// Whatever fails with the descriptor ends the connection, as it would if that were its socket.
impl logic::Descriptor for UnixTransport {
    fn prepare(&self) -> Option<Stop> {
        self.descriptor.get()?.write_returned().err().map(|errno| self.stop_for(errno))
    }

    fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        // What the program has sent before comes first. A lane is read to its end by the caller.
        if self.lane.get().is_none() && rustix::io::ioctl_fionread(self).is_ok_and(|it| it > 0) {
            return None;
        }
        loop {
            match self.descriptor.get()?.read(buffer) {
                Ok(bytes) => return Some(bytes),
                // It comes ahead of the last packets.
                Err(Errno::CONNRESET) => self.was_reset.store(true, Ordering::Relaxed),
                Err(errno) => {
                    self.stop_for(errno);
                    return None;
                }
            }
        }
    }
}
