use std::fmt;
use std::io;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use fims_wire::{Dialect, Frame, MESSAGE_BYTES_MAX};
use parking_lot::{Condvar, Mutex};

use super::poller::Poller;
use super::readiness::Readiness;
use super::reconnect_thread::ReconnectThread;
use super::sender::Sender;
use super::{Arrival, Input, Shared, State};
use crate::deadline::Deadline;
use crate::logic::Decryptor;
use crate::session::Session;
use crate::{Error, Message, Options, OwnedFrame};

/// A blocking client. It receives, and dereferences to a [`Sender`] for all else.
pub struct Client {
    sender: Sender,
    packet: Vec<u8>,
    /// The frames in `packet` that have not been handed out.
    unread: Range<usize>,
    decryptor: Decryptor,
    /// Of `packet`. A message that was read during some other wait has been decrypted already.
    is_encrypted: bool,
}

/// A received message: a view into its client's buffer, which dereferences to a [`Frame`].
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    frame: Frame<'a>,
    sender: &'a Sender,
}

impl Options {
    /// Reads the key file, if any, and connects a blocking client.
    pub fn connect(&self) -> Result<Client, Error> {
        Client::open(self)
    }
}

impl Client {
    /// Connects with the defaults of [`Options`].
    pub fn connect(process_name: impl AsRef<[u8]>) -> Result<Self, Error> {
        Options::new(process_name).connect()
    }

    /// A handle on this connection, for another thread or for use while a message is borrowed.
    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// The next message. `None` waits for ever, and a zero time-out not at all.
    ///
    /// Notices come as errors at their place in the stream, and receiving goes on after them:
    /// [`Gap`](Error::Gap), [`Disconnected`](Error::Disconnected),
    /// [`Reconnected`](Error::Reconnected), and a message that had to be skipped.
    #[inline(always)]
    pub fn receive(&mut self, timeout: Option<Duration>) -> Result<Incoming<'_>, Error> {
        if self.unread.is_empty() {
            self.refill(timeout)?;
        }
        let Range { start, end } = std::mem::take(&mut self.unread);
        let (mut frame, after) = Frame::split_first(&self.packet[start..end], Dialect::Long)?;
        self.unread = end - after.len()..end;
        if self.is_encrypted {
            // A copy, or the plain case too would have to keep the frame in memory.
            frame.body = self.decryptor.decrypt(Frame { ..frame })?;
        }
        Ok(Incoming { frame, sender: &self.sender })
    }

    /// For this workspace's load generator. No promise covers it.
    #[doc(hidden)]
    pub fn duplicate_socket(&self) -> io::Result<OwnedFd> {
        self.sender.0.session.connection().duplicate_socket()
    }

    fn open(options: &Options) -> Result<Self, Error> {
        let (session, mut core) = Session::open(options)?;
        let decryptor = session.scheme.decryptor();
        let queue = core.queues.open(None);
        let reconnect_thread =
            options.reconnects.then(|| ReconnectThread::new(&session.connection())).transpose()?;
        let state =
            State { core, input: Some(Input::new(&session)), readiness: Readiness::default() };
        let (state, changed, poller) = (Mutex::new(state), Condvar::new(), Poller::new()?);
        let shared = Arc::new(Shared { session, state, changed, queue, poller, reconnect_thread });
        if let Some(reconnect_thread) = &shared.reconnect_thread {
            reconnect_thread.start(Arc::downgrade(&shared))?;
        }
        let packet = vec![0; MESSAGE_BYTES_MAX];
        Ok(Self { sender: Sender(shared), packet, unread: 0..0, decryptor, is_encrypted: false })
    }

    #[cold]
    #[inline(never)]
    fn refill(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        let deadline = timeout.map_or(Deadline::Never, Deadline::after);
        let bytes;
        (bytes, self.is_encrypted) = match self.sender.0.next_message(&mut self.packet, deadline)? {
            Arrival::Packet { bytes } => (bytes, !matches!(self.decryptor, Decryptor::Plain)),
            Arrival::Queued(item) => {
                let message = item?.into_bytes();
                self.packet[..message.len()].copy_from_slice(&message);
                (message.len(), false)
            }
        };
        self.unread = 0..bytes;
        Ok(())
    }
}

impl Deref for Client {
    type Target = Sender;

    fn deref(&self) -> &Sender {
        &self.sender
    }
}

/// Senders that live on discard the messages that they meet.
impl Drop for Client {
    fn drop(&mut self) {
        let shared = &self.sender.0;
        shared.state.lock().core.queues.close(shared.queue);
        shared.changed.notify_all();
    }
}

/// For `poll`, `epoll` and their kin: it is readable when there may be something to receive, and
/// stays the same through reconnections. A packet can hold several messages, so
/// [`receive`](Client::receive) with a zero time-out until it times out before waiting again.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let shared = &self.sender.0;
        let mut state = shared.state.lock();
        state.readiness.is_wanted = true;
        shared.announce(&mut state);
        shared.poller.as_fd()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Client").field(&self.sender).finish()
    }
}

impl Incoming<'_> {
    /// Sends a [reply](Message::reply_to) with this body.
    pub fn reply(&self, body: impl AsRef<[u8]>) -> Result<(), Error> {
        self.sender.send(&Message::reply_to(&self.frame)?.body(&body))
    }

    /// A copy that outlives the next receive.
    pub fn to_owned_frame(&self) -> OwnedFrame {
        OwnedFrame::copy_of(self.frame)
    }
}

impl<'a> Deref for Incoming<'a> {
    type Target = Frame<'a>;

    #[inline]
    fn deref(&self) -> &Frame<'a> {
        &self.frame
    }
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.frame.fmt(formatter)
    }
}
