//! How packets move between a client and its broker. No code outside this folder touches a socket
//! or a lane.
//!
//! A [`Connection`] sends. Its packets are read by one [`Reader`], or one `AsyncReader`, at a time.

#[cfg(feature = "tokio")]
mod asynchronous;
mod end_of_stream;
mod lane;
mod reader;
mod receipts;
mod socket;
mod timer;
mod trust;
mod users;

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use arrayvec::ArrayVec;
use fims_lane::{Lent, Sleep};
use fims_os::guest::cancellation::Deferral;
use fims_wire::extension::Features;
use fims_wire::{Dialect, FIELD_BYTES_MAX, Frame};
use rustix::event::PollFlags;
use rustix::event::epoll::{self, EventData, EventFlags};

#[cfg(feature = "tokio-uring")]
pub use self::asynchronous::UringReader;
#[cfg(feature = "tokio")]
pub use self::asynchronous::{AsyncReader, TokioReader};
use self::end_of_stream::EndOfStream;
use self::lane::Lane;
pub use self::reader::Reader;
use self::socket::{Socket, wait_for};
use self::users::Users;
use crate::Error;
use crate::deadline::Deadline;
use crate::logic::Negotiated;

/// A header and five strings.
const HEAD_BYTES_MAX: usize = Dialect::Long.header_bytes() + 5 * FIELD_BYTES_MAX;

/// One connection, from its handshake to its end.
pub struct Connection {
    pub negotiated: Negotiated,
    pub why_no_lane: Option<String>,
    socket: Socket,
    lane: Option<Lane>,
    /// Of a connection that has no lane to keep them in.
    receipts: [AtomicU64; 4],
    /// Whether more than the broker's own frames have gone through the socket.
    has_sent_message: AtomicBool,
    is_down: AtomicBool,
    is_closed: AtomicBool,
    /// Whether the broker writes the messages to a descriptor of the program's instead.
    pub has_channel: AtomicBool,
    waiting_senders: AtomicUsize,
    users: Users,
    dropping: Option<Deferral>,
}

/// Which way a packet may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The lane, if that can be had.
    Any,
    /// The socket, which takes no lock.
    Socket,
}

/// Any call may be the last to let go of it.
impl Drop for Connection {
    fn drop(&mut self) {
        self.dropping = Some(Deferral::begin());
    }
}

/// What an epoll descriptor is to report of a connection.
#[derive(Clone, Copy)]
pub enum Event {
    /// There is a packet to read, or the end.
    Input,
    /// Either side has hung up. It is reported once, with `RDHUP`.
    HangUp,
}

impl Connection {
    /// It has no features and the host's size limit, until a handshake settles those.
    pub fn open(path: &Path, timeout: Duration) -> io::Result<Self> {
        let socket = Socket::connect(path, timeout)?;
        let message_bytes_max = socket.packet_bytes_max()?;
        let (asked, features) = (Features::empty(), Features::empty());
        let negotiated = Negotiated { asked, features, message_bytes_max, clock: None };
        Ok(Self {
            negotiated,
            why_no_lane: None,
            socket,
            lane: None,
            receipts: Default::default(),
            has_sent_message: false.into(),
            is_down: false.into(),
            is_closed: false.into(),
            has_channel: false.into(),
            waiting_senders: 0.into(),
            users: Users::default(),
            dropping: None,
        })
    }

    /// Goes on through the lane that came with the broker's last answer.
    pub fn open_lane(&mut self, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        Lane::open(descriptors).map(|lane| self.lane = Some(lane))
    }

    pub fn has_lane(&self) -> bool {
        self.lane.is_some()
    }

    #[inline]
    pub fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    /// Makes sends fail, and reads end after what has already arrived.
    pub fn hang_up(&self) {
        self.is_down.store(true, Ordering::Relaxed);
        if !self.is_released() {
            self.socket.shut_down();
            self.lane.iter().for_each(|lane| lane.end.hang_up());
        }
    }

    /// Whether either side has.
    pub fn has_hung_up(&self) -> bool {
        self.is_released() || self.socket.has_hung_up()
    }

    /// Hangs up at the program's wish.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.hang_up();
    }

    /// The error for using it once it is down.
    pub fn down_error(&self) -> Error {
        if self.is_closed.load(Ordering::SeqCst) { Error::Closed } else { Error::Disconnected }
    }

    /// Sends one packet of this many frames, waiting for room. After [`Error::Full`] nothing has
    /// been sent.
    #[inline(always)]
    pub fn send(&self, pieces: &[&[u8]], frames: usize, deadline: Deadline) -> Result<(), Error> {
        self.send_by(Route::Any, pieces, frames, deadline)
    }

    /// The same, on this route.
    #[inline(never)]
    pub fn send_by(
        &self,
        route: Route,
        pieces: &[&[u8]],
        frames: usize,
        deadline: Deadline,
    ) -> Result<(), Error> {
        loop {
            let sent = match &self.lane {
                _ if self.is_down() => Err(Error::Disconnected),
                Some(lane)
                    if route == Route::Any && (!lane.is_bypassed() || self.regains(lane)) =>
                {
                    lane.send(&self.socket, pieces, frames)
                }
                Some(lane) => lane.count_on_socket(|| self.send_on_socket(pieces, deadline)),
                None => self.send_on_socket(pieces, deadline),
            };
            match sent {
                Ok(true) => return Ok(()),
                unsent => self.prepare_to_send_again(route, unsent.err(), deadline)?,
            }
        }
    }

    /// Sends one message if the lane takes it as it stands. Nothing here needs the pieces in memory.
    #[inline(always)]
    pub fn send_at_once(&self, pieces: &[&[u8]]) -> Result<bool, Error> {
        let Some(lane) = self.ready_lane() else { return Ok(false) };
        lane.send_at_once(&self.socket, pieces).map_err(|error| self.note_failed_send(error))
    }

    #[inline(always)]
    fn ready_lane(&self) -> Option<&Lane> {
        self.lane.as_ref().filter(|lane| !self.is_down() && !lane.is_bypassed())
    }

    #[cold]
    fn note_failed_send(&self, error: Error) -> Error {
        let Error::Disconnected = error else { return error };
        self.is_down.store(true, Ordering::Relaxed);
        self.down_error()
    }

    /// Sends one message whose body is built in the lane, or says that the lane cannot be had.
    pub fn send_built(
        &self,
        head: [&[u8]; 6],
        (room, mut build): (usize, impl FnMut(&mut [u8]) -> usize),
        deadline: Deadline,
    ) -> Result<bool, Error> {
        while let Some(lane) = self.ready_lane() {
            match lane.send_built(&self.socket, head, (room, &mut build)) {
                Ok(true) => return Ok(true),
                unsent => self.prepare_to_send_again(Route::Any, unsent.err(), deadline)?,
            }
        }
        Ok(false)
    }

    #[cold]
    fn regains(&self, lane: &Lane) -> bool {
        self.take_ring(lane) && !lane.is_bypassed()
    }

    #[cold]
    fn prepare_to_send_again(
        &self,
        route: Route,
        error: Option<Error>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        match error {
            None if deadline.has_passed() => Err(Error::Full),
            None => Ok(self.wait_for_room(route, deadline)?),
            Some(error) => Err(self.note_failed_send(error)),
        }
    }

    /// It may return early.
    pub fn wait_for_room(&self, route: Route, deadline: Deadline) -> io::Result<()> {
        let lane = self.lane.as_ref().filter(|lane| route == Route::Any && !lane.is_bypassed());
        self.while_sender_waits(|| match lane {
            Some(lane) => lane.wait_for_room(deadline).or_else(|_| {
                self.hang_up();
                Ok(())
            }),
            None => wait_for(self.socket.as_fd(), PollFlags::OUT, deadline.left()),
        })
    }

    /// Only hanging up would end its wait.
    pub fn has_waiting_sender(&self) -> bool {
        self.waiting_senders.load(Ordering::Relaxed) > 0
    }

    fn while_sender_waits<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.waiting_senders.fetch_add(1, Ordering::Relaxed);
        let outcome = wait();
        self.waiting_senders.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    /// Of those that have been sent through the lane.
    pub fn untaken_messages(&self) -> usize {
        self.lane.as_ref().map_or(0, Lane::untaken_messages)
    }

    /// The size of all packets that wait to be read.
    pub fn unread_bytes(&self) -> usize {
        match &self.lane {
            // The last byte is for reading the end, should that be next.
            Some(lane) => lane.end.reader().unread_bytes() + usize::from(self.is_down()),
            None => self.socket.unread_bytes(),
        }
    }

    /// Reads the next packet if it is there. A failure, or the end, is left for a reader to find.
    pub fn read_arrived(&self, buffer: &mut [u8]) -> Option<usize> {
        match &self.lane {
            Some(lane) => lane.read(buffer).ok(),
            None => {
                self.socket.receive(buffer, false).map_err(|it| self.socket.note_failure(&it)).ok()
            }
        }
        .filter(|&bytes| bytes > 0)
    }

    /// The next frame, if it is large and in a lane. The buffer gets all but its body.
    pub fn lend(&self, buffer: &mut [u8]) -> Option<Lent<'_>> {
        self.lane.as_ref()?.end.lend(buffer)
    }

    /// The frames in the packet that was read last. Only a lane's receipts number the messages, so of
    /// a socket's it counts no more than two.
    pub fn frames_read(&self, packet: &[u8]) -> usize {
        match &self.lane {
            Some(lane) => lane.packet_frames.load(Ordering::Relaxed),
            None => frames_in(packet).take(2).count(),
        }
    }

    /// What was sent and will never be read, if the broker has gone. Each loss is given once. This
    /// must be asked before hanging up on a broker that may live.
    pub fn take_loss(&self) -> Option<Error> {
        let count = match &self.lane {
            _ if self.is_closed.load(Ordering::SeqCst) || !self.socket.has_hung_up() => {
                return None;
            }
            Some(lane) => Some(Some(lane.take_lost() as u64).filter(|&count| count > 0)?),
            None if !self.has_sent_message.load(Ordering::Relaxed) => return None,
            None => self.socket.take_reset().then_some(None)?,
        };
        Some(Error::Lost { count })
    }

    /// Whether there is input that a [watch](Self::watch) would not report. If not, it will report
    /// the next. No thread may be reading.
    pub fn has_unreported_input(&self) -> bool {
        self.lane.as_ref().is_some_and(|lane| {
            !lane.end.reader().is_empty() || {
                lane.take_bells(&self.socket);
                lane.sleep() == Sleep::Refused
            }
        })
    }

    pub fn watch(&self, epoll: BorrowedFd<'_>, event: Event) -> io::Result<()> {
        let flags = match event {
            Event::Input => EventFlags::IN,
            Event::HangUp => EventFlags::RDHUP | EventFlags::ONESHOT,
        };
        Ok(epoll::add(epoll, &self.socket, EventData::new_u64(0), flags)?)
    }

    pub fn unwatch(&self, epoll: BorrowedFd<'_>) {
        // It can only fail by not being watched.
        let _ = epoll::delete(epoll, &self.socket);
    }

    /// Frames arrive on it only if there is no lane.
    pub fn duplicate_socket(&self) -> io::Result<OwnedFd> {
        self.socket.as_fd().try_clone_to_owned()
    }

    /// Gives the size of the next packet in the lane, if there is one.
    #[inline]
    fn read_lane(&self, buffer: &mut [u8]) -> Result<Option<usize>, Error> {
        let bytes = self.lane.as_ref().map(|lane| lane.read(buffer)).transpose()?;
        Ok(bytes.filter(|&bytes| bytes > 0))
    }

    /// What a read of the socket comes to: a packet's size, or `None` to read again.
    fn conclude_read(
        &self,
        end: &mut EndOfStream,
        read: io::Result<usize>,
        buffer: &mut [u8],
    ) -> Result<Option<usize>, Error> {
        let read = read.inspect_err(|error| self.socket.note_failure(error));
        match (end.check(read), &self.lane) {
            (Ok(Some(bytes)), Some(lane)) if lane.hear(&buffer[..bytes]) => Ok(None),
            // The broker's last frames need not have had a bell.
            (Err(Error::Disconnected), _) => {
                self.read_lane(buffer)?.map(Some).ok_or(Error::Disconnected)
            }
            (outcome, _) => outcome,
        }
    }

    /// The kernel charges for each piece, so those between the first and the last are joined. They
    /// are no more than a frame's header and strings.
    fn send_on_socket(&self, pieces: &[&[u8]], deadline: Deadline) -> Result<bool, Error> {
        let (gathered, short, last) = match pieces {
            [gathered, short @ .., last] => (*gathered, short, *last),
            only => (&[][..], &[][..], only.first().copied().unwrap_or_default()),
        };
        if pieces.len() > 1 || frames_in(last).next().is_some_and(|it| !it.is_for_broker()) {
            self.has_sent_message.store(true, Ordering::Relaxed);
        }
        let mut head = ArrayVec::<u8, HEAD_BYTES_MAX>::new();
        for part in short {
            head.try_extend_from_slice(part).expect("the header has checked the lengths");
        }
        let pieces = [gathered, &head, last].map(IoSlice::new);
        let first = pieces.iter().take(2).take_while(|piece| piece.is_empty()).count();
        match deadline {
            Deadline::Never => self.while_sender_waits(|| self.socket.send(&pieces[first..], true)),
            _ => self.socket.send(&pieces[first..], false),
        }
    }
}

/// The whole frames at the start of a packet.
pub fn frames_in(mut packet: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let frame;
        (frame, packet) = Frame::split_first(packet, Dialect::Long).ok()?;
        Some(frame)
    })
}
