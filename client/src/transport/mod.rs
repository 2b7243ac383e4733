//! How packets move between a client and its broker. No code outside this folder touches a socket.
//!
//! A [`Connection`] sends. Its packets are read by one [`Reader`], or one `AsyncReader`, at a time.

#[cfg(feature = "tokio")]
mod asynchronous;
mod end_of_stream;
mod reader;
mod socket;
mod timer;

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
    is_closed: AtomicBool,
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
        Ok(Self { negotiated, socket, is_down: false.into(), is_closed: false.into() })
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

    /// Hangs up at the program's wish.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.hang_up();
    }

    /// The error for using it once it is down.
    pub fn down_error(&self) -> Error {
        if self.is_closed.load(Ordering::SeqCst) { Error::Closed } else { Error::Disconnected }
    }

    /// Sends one packet, waiting for room. After [`Error::Full`] nothing has been sent.
    pub fn send(&self, pieces: &[IoSlice<'_>], deadline: Deadline) -> Result<(), Error> {
        loop {
            match self.socket.send(pieces, deadline == Deadline::Never) {
                Ok(true) => return Ok(()),
                Ok(false) if deadline.has_passed() => return Err(Error::Full),
                Ok(false) => self.wait_for_room(deadline)?,
                Err(Error::Disconnected) => {
                    self.is_down.store(true, Ordering::Relaxed);
                    return Err(self.down_error());
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// It may return early.
    pub fn wait_for_room(&self, deadline: Deadline) -> io::Result<()> {
        self.socket.wait_until_writable(deadline.left())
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
