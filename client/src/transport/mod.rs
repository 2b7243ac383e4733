//! How packets move between a client and its broker. No code outside this folder touches a socket.
//!
//! A [`Connection`] sends. Its packets are read by one [`Reader`], or one `AsyncReader`, at a time.

#[cfg(feature = "tokio")]
mod asynchronous;
mod end_of_stream;
mod reader;
mod socket;

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fims_wire::extension::Features;
use rustix::event::epoll::{self, EventData, EventFlags};

#[cfg(feature = "tokio-uring")]
pub use self::asynchronous::UringReader;
#[cfg(feature = "tokio")]
pub use self::asynchronous::{AsyncReader, TokioReader};
pub use self::reader::Reader;
use self::socket::Socket;
use crate::Error;
use crate::deadline::Deadline;
use crate::logic::Negotiated;

/// One connection, from its handshake to its end.
pub struct Connection {
    pub negotiated: Negotiated,
    socket: Socket,
    is_down: AtomicBool,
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
        let negotiated = Negotiated { features: Features::empty(), message_bytes_max };
        Ok(Self { negotiated, socket, is_down: AtomicBool::new(false) })
    }

    #[inline]
    pub fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    /// Makes sends fail, and reads end after what has already arrived.
    pub fn hang_up(&self) {
        self.is_down.store(true, Ordering::Relaxed);
        self.socket.shut_down();
    }

    /// Sends one packet, waiting for room. After a time-out nothing has been sent.
    pub fn send(&self, pieces: &[IoSlice<'_>], deadline: Deadline) -> Result<(), Error> {
        loop {
            match self.socket.send(pieces, deadline == Deadline::Never) {
                Ok(true) => return Ok(()),
                Ok(false) => self.wait_for_room(deadline)?,
                Err(error) => {
                    if let Error::Disconnected = error {
                        self.is_down.store(true, Ordering::Relaxed);
                    }
                    return Err(error);
                }
            }
        }
    }

    /// It may return early.
    pub fn wait_for_room(&self, deadline: Deadline) -> Result<(), Error> {
        match deadline.left() {
            Some(Duration::ZERO) => Err(Error::TimedOut),
            left => Ok(self.socket.wait_until_writable(left)?),
        }
    }

    /// The size of all packets that wait to be read.
    pub fn unread_bytes(&self) -> usize {
        self.socket.unread_bytes()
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

    /// A descriptor on which the broker's packets arrive.
    pub fn duplicate_socket(&self) -> io::Result<OwnedFd> {
        self.socket.as_fd().try_clone_to_owned()
    }
}
