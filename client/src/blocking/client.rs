use std::fmt;
use std::io;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use fims_lane::LARGE_FRAME_BYTES;
use fims_os::guest::Buffer;
use fims_wire::extension::Features;
use fims_wire::{Dialect, Frame, MESSAGE_BYTES_MAX};

use super::sender::Sender;
use super::{Arrival, BlockingSession, Kept};
use crate::cipher::Decryptor;
use crate::deadline::Deadline;
use crate::logic::{Core, charge};
use crate::owned::Times;
use crate::session::Session;
use crate::transport::frames_in;
use crate::{Error, Message, Options, OwnedFrame};

/// A blocking client. It receives, and dereferences to a [`Sender`] for all else.
pub struct Client {
    pub(super) sender: Sender,
    pub(super) packet: Buffer,
    /// Whether the last packet had large plain messages.
    pub(super) was_large: bool,
    /// The frames in `packet` that have not been handed out.
    unread: Range<usize>,
    /// Their packet, unless they came through the queue, which has counted them as handed over.
    kept: Option<Kept>,
    decryptor: Decryptor,
    /// Of `packet`. A message that was read during some other wait has been decrypted already.
    is_encrypted: bool,
    /// Of `packet`, if that came through the queue.
    times: Times,
    has_ended: bool,
    overtime: Option<Overtime>,
    /// The frame that was last decrypted in `packet`, and its plain body within that.
    decrypted: [Range<usize>; 2],
}

/// How much more may be received for a deadline that has passed.
struct Overtime {
    deadline: Instant,
    bytes: usize,
}

/// A received message: a view into its client's buffer, which dereferences to a [`Frame`].
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub(super) frame: Frame<'a>,
    pub(super) sender: &'a Sender,
    pub(super) times: &'a Times,
}

impl Options {
    /// Reads the key file, if any, and connects a blocking client.
    pub fn connect(&self) -> Result<Client, Error> {
        let pause = |delay| {
            std::thread::sleep(delay);
            true
        };
        let (session, core) =
            super::connect(&self.clone().without_features(Features::JOBS), pause)?;
        Client::new(session, core)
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

    /// [Closes](Sender::close) the client, and waits for its thread to end. A library calls this
    /// before it is unloaded.
    pub fn close_and_join(self) {
        self.close();
        let thread = (self.0.lock_unless_inherited())
            .and_then(|mut state| state.reconnect_thread.as_mut()?.take_handle());
        drop(self);
        thread.into_iter().for_each(|thread| drop(thread.join()));
    }

    /// Waits for the next message, and gives `None` only when the client has ended: it is closed,
    /// or is disconnected and does not reconnect, or is in a forked child.
    ///
    /// Each [notice](Error::is_notice) on the way goes to `on_notice`, at its place among the
    /// messages. So does the cause of the end, unless that is [`close`](Sender::close).
    ///
    /// ```no_run
    /// let mut client = fims_client::Client::connect("example")?;
    /// client.subscribe(["/site"])?;
    /// while let Some(message) = client.next_message(|notice| eprintln!("{notice}")) {
    ///     println!("{message:?}");
    /// }
    /// # Ok::<(), fims_client::Error>(())
    /// ```
    #[inline]
    pub fn next_message(&mut self, mut on_notice: impl FnMut(Error)) -> Option<Incoming<'_>> {
        // A borrow cannot be returned from inside the loop, so the message is found first.
        while let Err(error) = self.find_message() {
            let is_forked = matches!(error, Error::Forked);
            if is_forked || !self.has_ended {
                on_notice(error);
            }
            if is_forked || self.has_ended {
                return None;
            }
        }
        match self.is_encrypted {
            true => self.decrypted_frame().ok(),
            false => self.take_frame().ok(),
        }
    }

    /// The next message. `None` waits for ever, and a zero time-out not at all.
    ///
    /// [Notices](Error::is_notice) come as errors at their place in the stream, and receiving goes
    /// on after them. For a loop with no time-out, [`next_message`](Self::next_message) is simpler.
    #[inline(always)]
    pub fn receive(&mut self, timeout: Option<Duration>) -> Result<Incoming<'_>, Error> {
        self.sender.0.claim()?;
        if self.unread.is_empty() {
            self.refill_within(timeout)?;
        }
        self.take_message()
    }

    /// As [`receive`](Self::receive), until a point in time, so that a loop keeps its period.
    ///
    /// Once the deadline has passed, calls with it still give what had arrived by the first such
    /// call, and then time out. So a loop that is late still reads, and a flood cannot trap it.
    ///
    /// ```no_run
    /// # use std::time::{Duration, Instant};
    /// # use fims_client::{Client, Error};
    /// # let mut client = Client::connect("example")?;
    /// let mut next_step = Instant::now();
    /// loop {
    ///     match client.receive_until(next_step) {
    ///         Ok(reading) => println!("{reading:?}"),
    ///         Err(Error::TimedOut) => next_step += Duration::from_millis(10),
    ///         Err(notice) if notice.is_notice() => eprintln!("{notice}"),
    ///         Err(error) => return Err(error),
    ///     }
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    #[inline(always)]
    pub fn receive_until(&mut self, deadline: Instant) -> Result<Incoming<'_>, Error> {
        self.sender.0.claim()?;
        if self.unread.is_empty() {
            self.refill_until(deadline)?;
        }
        self.take_message()
    }

    /// Whether the packet that it has read holds more. The next receive then ignores its time-out,
    /// so a loop can spare the look at the clock.
    #[inline]
    pub fn has_frames_in_hand(&self) -> bool {
        !self.unread.is_empty()
    }

    /// The present connection's socket, for its options or for system calls of one's own. Frames
    /// pass through it only if the client has no [lane](Sender::has_lane).
    pub fn duplicate_socket(&self) -> io::Result<OwnedFd> {
        self.0.session.connection().duplicate_socket()
    }

    fn new(session: Session, mut core: Core) -> Result<Self, Error> {
        let decryptor = session.decryptor();
        let queue = core.queues.open(None);
        let shared = BlockingSession::start(session, core, Some(queue))?;
        Ok(Self {
            sender: Sender(shared),
            packet: Buffer::new(MESSAGE_BYTES_MAX),
            unread: 0..0,
            kept: None,
            decryptor,
            is_encrypted: false,
            times: Times::default(),
            has_ended: false,
            overtime: None,
            decrypted: Default::default(),
            was_large: false,
        })
    }

    #[inline(always)]
    fn take_message(&mut self) -> Result<Incoming<'_>, Error> {
        if self.is_encrypted {
            self.decrypt_next()?;
            return self.decrypted_frame();
        }
        self.take_frame()
    }

    #[inline(never)]
    fn decrypt_next(&mut self) -> Result<(), Error> {
        let start = self.unread.start;
        self.take_frame()?;
        let frame = start..self.unread.start;
        let body = self.decryptor.decrypt_in_place(&mut self.packet[frame.clone()])?;
        self.decrypted = [frame, body];
        Ok(())
    }

    #[inline(always)]
    fn decrypted_frame(&self) -> Result<Incoming<'_>, Error> {
        let [frame, body] = self.decrypted.clone();
        let encoded = &self.packet[frame];
        let frame = Frame { body: &encoded[body], ..Frame::parse(encoded, Dialect::Long)? };
        Ok(Incoming { frame, sender: &self.sender, times: &self.times })
    }

    /// As it came.
    #[inline(always)]
    fn take_frame(&mut self) -> Result<Incoming<'_>, Error> {
        let Range { start, end } = std::mem::take(&mut self.unread);
        let (frame, after) = Frame::split_first(&self.packet[start..end], Dialect::Long)
            .inspect_err(|_| end_packet(&self.sender, &mut self.kept, 0))?;
        self.unread = end - after.len()..end;
        if let Some(Kept { connection, .. }) = &self.kept {
            // Only a sender's thread could be counting too, and none can be made meanwhile.
            if Arc::strong_count(&self.sender.0) == 1 {
                fence(Ordering::Acquire);
                connection.count_handed_alone();
            } else {
                connection.count_handed();
            }
            if after.is_empty() {
                end_packet(&self.sender, &mut self.kept, 0);
            }
        }
        Ok(Incoming { frame, sender: &self.sender, times: &self.times })
    }

    /// Leaves a sound message first in `unread`, or else in `decrypted`.
    #[inline(always)]
    fn find_message(&mut self) -> Result<(), Error> {
        self.sender.0.claim()?;
        if self.unread.is_empty() {
            self.refill_within(None)?;
        }
        if self.is_encrypted {
            self.decrypt_next()?;
        } else if Frame::split_first(&self.packet[self.unread.clone()], Dialect::Long).is_err() {
            self.take_frame()?;
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn refill_within(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        self.refill(Deadline::after_optional(timeout), &mut 0)
    }

    #[cold]
    #[inline(never)]
    fn refill_until(&mut self, deadline: Instant) -> Result<(), Error> {
        if Instant::now() < deadline {
            return self.refill(Deadline::At(deadline), &mut 0);
        }
        let bytes = match self.overtime.take().filter(|overtime| overtime.deadline == deadline) {
            Some(Overtime { bytes: 0, .. }) => return Err(Error::TimedOut),
            Some(overtime) => overtime.bytes,
            None => self.sender.0.waiting_bytes()?,
        };
        let mut taken_bytes = 0;
        let outcome = self.refill(Deadline::Now, &mut taken_bytes);
        if !matches!(outcome, Err(Error::TimedOut)) && !self.has_ended {
            self.overtime = Some(Overtime { deadline, bytes: bytes.saturating_sub(taken_bytes) });
        }
        outcome
    }

    /// `taken_bytes` is what the message or notice counted for in [`BlockingSession::waiting_bytes`].
    fn refill(&mut self, deadline: Deadline, taken_bytes: &mut usize) -> Result<(), Error> {
        let bytes;
        (bytes, self.is_encrypted) = match self.sender.0.next_arrival(&mut self.packet, deadline)? {
            Arrival::Packet(kept @ Kept { bytes, frames, .. }) => {
                self.was_large = bytes >= frames * LARGE_FRAME_BYTES
                    && self.decryptor.is_plain()
                    && kept.connection.has_lane();
                (*taken_bytes, self.times, self.kept) = (bytes, Times::default(), Some(kept));
                (bytes, !self.decryptor.is_plain())
            }
            Arrival::Queued(item) => {
                *taken_bytes = charge(&item);
                let message = item?;
                self.times = message.times;
                let message = message.into_bytes();
                self.packet[..message.len()].copy_from_slice(&message);
                (message.len(), false)
            }
            Arrival::End(cause) => {
                self.has_ended = true;
                return Err(cause);
            }
        };
        self.unread = 0..bytes;
        Ok(())
    }
}

#[cold]
fn end_packet(sender: &Sender, kept: &mut Option<Kept>, discarded: usize) {
    if kept.take().is_some_and(|kept| kept.frames > 1) {
        sender.0.end_loan(discarded);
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
        // After a fork this must not count as a use, if it ends the client here anyway.
        if !self.sender.0.claim.is_settled() && Arc::strong_count(&self.sender.0) == 1 {
            return;
        }
        let discarded = frames_in(&self.packet[self.unread.clone()]).count();
        end_packet(&self.sender, &mut self.kept, discarded);
        self.sender.0.close_queue(self.sender.0.own_queue());
    }
}

/// For `poll`, `epoll` and their kin: it is readable when there may be something to receive, and
/// stays the same through reconnections. A packet can hold several messages, so
/// [`receive`](Client::receive) with a zero time-out until it times out before waiting again.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let shared = &self.sender.0;
        if let Ok(mut state) = shared.lock() {
            shared.is_polled.store(true, Ordering::Relaxed);
            shared.announce(&mut state);
        }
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

    /// As [`reply`](Self::reply), but fails with [`Full`](Error::Full) instead of waiting.
    pub fn try_reply(&self, body: impl AsRef<[u8]>) -> Result<(), Error> {
        self.sender.try_send(&Message::reply_to(&self.frame)?.body(&body))
    }

    /// For a last value, how long the broker had kept it when it sent it. A live message has none.
    pub fn last_value_age(&self) -> Option<Duration> {
        self.times.age
    }

    /// When it expires, as [`OwnedFrame::deadline`] says.
    pub fn deadline(&self) -> Option<Instant> {
        self.times.deadline
    }

    /// A copy that outlives the next receive.
    pub fn to_owned_frame(&self) -> OwnedFrame {
        OwnedFrame::copy_of(self.frame).with_times(*self.times)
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
