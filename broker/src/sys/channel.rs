//! The stream between two brokers: records, their raw bytes, and descriptors.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType, sockopt,
};

use super::during::During;
use super::socket::{address_of, unix_socket};
use super::{UnixTransport, WaitLimit, credentials};
use fims_broker_logic::Credentials;
use fims_broker_logic::handover::Sink;
use fims_broker_logic::record::Record;

/// What is gathered for one write, and asked of one read.
const PIECE_BYTES: usize = 32 * 1024;

/// For a line, and for the raw bytes after it. The longest subscription list needs a third.
const RECORD_BYTES_MAX: usize = 8 << 20;

/// More than a record comes with, or than can come ahead of their records.
const DESCRIPTORS_MAX: usize = 8;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX));

/// How long a copy yields to other threads. On a busy host it would otherwise never end.
const YIELDING_MAX: Duration = Duration::from_secs(2);

pub struct Channel<'a> {
    socket: OwnedFd,
    pub limit: WaitLimit<'a>,
    yields_until: Option<Instant>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// How much of `incoming` has been handed out.
    taken: usize,
    descriptors: VecDeque<OwnedFd>,
}

/// A record, with what came with it.
pub struct Incoming<'a> {
    pub record: Record,
    pub raw: &'a [u8],
    /// Its own are the first.
    pub descriptors: &'a mut VecDeque<OwnedFd>,
}

impl<'a> Channel<'a> {
    pub fn new(socket: OwnedFd, limit: WaitLimit<'a>) -> Self {
        let (outgoing, incoming, descriptors) = Default::default();
        let yields_until = Some(Instant::now() + YIELDING_MAX);
        Self { socket, limit, yields_until, outgoing, incoming, taken: 0, descriptors }
    }

    /// Gives `None` if nothing listens there.
    pub fn dial(path: &Path, limit: WaitLimit<'a>) -> io::Result<Option<Self>> {
        // No broker can listen where no socket can be.
        let Ok(address) = address_of(path) else { return Ok(None) };
        let socket = unix_socket(SocketType::STREAM, SocketFlags::NONBLOCK)?;
        match net::connect(&socket, &address)
            .and_then(|()| sockopt::set_socket_passcred(&socket, true))
        {
            Ok(()) => Ok(Some(Self::new(socket, limit))),
            Err(Errno::NOENT | Errno::CONNREFUSED) => Ok(None),
            Err(errno) => Err(errno).during(format_args!("connecting to {}", path.display())),
        }
    }

    pub fn peer(&self) -> io::Result<Credentials> {
        credentials::of_peer(self.socket.as_fd())
    }

    /// Waits for the first answer on a dialled channel, and gives the process that sent it. The
    /// [`peer`](Self::peer) is the one that made the socket, perhaps many takeovers ago.
    pub fn await_sender(&self) -> io::Result<Option<u32>> {
        let pid = loop {
            self.limit.wait(self.as_fd(), PollFlags::IN)?;
            match credentials::pid_of_sender(self.as_fd()) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                outcome => break outcome.ok().filter(|&pid| pid != 0),
            }
        };
        // rustix must not meet credentials, whose pid may be 0.
        sockopt::set_socket_passcred(self, false)?;
        Ok(pid)
    }

    /// From now on the bus is waiting.
    pub fn stop_yielding(&mut self) {
        self.yields_until = None;
    }

    /// Sends the record and all that was gathered before it.
    pub fn send(&mut self, record: Record, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.gather(&record, &[])?;
        self.flush(descriptors)
    }

    pub fn flush(&mut self, mut descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut sent = 0;
        while sent < self.outgoing.len() {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(descriptors));
            }
            let rest = [IoSlice::new(&self.outgoing[sent..])];
            match net::sendmsg(&self.socket, &rest, &mut control, SendFlags::NOSIGNAL) {
                Ok(bytes) => (sent, descriptors) = (sent + bytes, &[]),
                Err(Errno::AGAIN | Errno::INTR) => {
                    self.limit.wait(self.socket.as_fd(), PollFlags::OUT)?
                }
                Err(Errno::PIPE | Errno::CONNRESET) => return Err(gone()),
                Err(errno) => return Err(errno).during("sendmsg"),
            }
        }
        self.outgoing.clear();
        Ok(())
    }

    pub fn receive(&mut self) -> io::Result<Incoming<'_>> {
        let mut searched = 0;
        let line_bytes = loop {
            let unread = &self.incoming[self.taken..];
            match memchr::memchr(b'\n', &unread[searched..]) {
                Some(at) => break searched + at + 1,
                None if unread.len() > RECORD_BYTES_MAX => return Err(too_long()),
                None => searched = unread.len(),
            }
            self.read()?;
        };
        let record: Record = serde_json::from_slice(&self.incoming[self.taken..][..line_bytes])
            .map_err(|error| {
                let error = error.to_string();
                io::Error::other(format!(
                    "a record cannot be read: {:.200}",
                    error.escape_debug().to_string()
                ))
            })?;
        self.taken += line_bytes;
        let raw_bytes = usize::try_from(record.raw_bytes()).ok();
        let raw_bytes =
            raw_bytes.filter(|&bytes| bytes <= RECORD_BYTES_MAX).ok_or_else(too_long)?;
        while self.incoming.len() - self.taken < raw_bytes {
            self.read()?;
        }
        let raw = &self.incoming[self.taken..][..raw_bytes];
        self.taken += raw_bytes;
        Ok(Incoming { record, raw, descriptors: &mut self.descriptors })
    }

    /// A descriptor that no record has taken means that some record took the wrong one.
    pub fn expect_no_descriptors(&self) -> io::Result<()> {
        match self.descriptors.is_empty() {
            true => Ok(()),
            false => Err(io::Error::other("a descriptor came that belongs to no record")),
        }
    }

    /// Makes the other's further sends fail. What it has sent can still be received, at once.
    pub fn stop_listening(&mut self) {
        let _ = net::shutdown(&self.socket, Shutdown::Read);
        self.limit.until = None;
    }

    /// Comes between pieces. Unless it yields, a copy keeps a worker off their core for whole time
    /// slices, which delays delivery more than the pause does.
    fn yield_and_check(&self) -> io::Result<()> {
        if self.yields_until.is_some_and(|until| Instant::now() < until) {
            std::thread::yield_now();
        }
        // A peer that never makes this side wait is bound by the limit too.
        self.limit.check()
    }

    fn gather(&mut self, record: &Record, raw: &[&[u8]]) -> io::Result<()> {
        serde_json::to_writer(&mut self.outgoing, record)?;
        self.outgoing.push(b'\n');
        raw.iter().for_each(|piece| self.outgoing.extend_from_slice(piece));
        Ok(())
    }

    fn read(&mut self) -> io::Result<()> {
        self.yield_and_check()?;
        self.incoming.drain(..std::mem::take(&mut self.taken));
        let (mut piece, mut space) = ([0; PIECE_BYTES], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut piece)];
        let received =
            match net::recvmsg(&self.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(received) if received.bytes > 0 => received,
                Ok(_) | Err(Errno::CONNRESET) => return Err(gone()),
                Err(Errno::AGAIN | Errno::INTR) => {
                    return self.limit.wait(self.socket.as_fd(), PollFlags::IN);
                }
                Err(errno) => return Err(errno).during("recvmsg"),
            };
        self.incoming.extend_from_slice(&piece[..received.bytes]);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) || self.descriptors.len() > DESCRIPTORS_MAX
        {
            return Err(io::Error::other("more descriptors came than this process may have"));
        }
        Ok(())
    }
}

impl AsFd for Channel<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Sink<UnixTransport> for Channel<'_> {
    fn put(
        &mut self,
        record: Record,
        raw: &[&[u8]],
        socket: Option<&UnixTransport>,
    ) -> io::Result<()> {
        self.gather(&record, raw)?;
        let descriptors = socket.map_or(Vec::new(), |socket| socket.descriptors(&record));
        if socket.is_some() || self.outgoing.len() >= PIECE_BYTES {
            self.yield_and_check()?;
            self.flush(&descriptors)?;
        }
        Ok(())
    }
}

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the other broker has closed the channel")
}

fn too_long() -> io::Error {
    io::Error::other("a record is too long")
}
