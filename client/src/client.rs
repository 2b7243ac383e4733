use std::fmt;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_wire::extension::{self, Features};
use fims_wire::subscription::{self, Subscription};
use fims_wire::{FieldTooLong, Frame, Greeting, LAYOUT_VERSION, MESSAGE_BYTES_MAX};

use crate::inbox::{Inbox, is_last_part};
use crate::sender::Link;
use crate::socket::{Socket, Waiter};
use crate::{Error, Message, Options, Sender};

/// No answer of a broker's comes near this, even the counters of its most clients.
const ANSWER_BYTES_MAX: usize = 64 << 20;

/// One connection to a broker.
pub struct Client {
    sender: Sender,
    waiter: Waiter,
    inbox: Inbox,
    answer_timeout: Duration,
}

/// An answer of the broker's, with the bodies of its parts joined.
struct Answer {
    method: Vec<u8>,
    uri: Vec<u8>,
    body: Vec<u8>,
}

impl Client {
    /// Connects with the defaults of [`Options`].
    pub fn connect(process_name: impl AsRef<[u8]>) -> Result<Self, Error> {
        Options::new(process_name).connect()
    }

    /// The largest frame that can be sent: its 12-byte header, strings and body together.
    pub fn max_message_size(&self) -> usize {
        self.sender.link.message_bytes_max
    }

    /// The extensions that the broker granted.
    pub fn features(&self) -> Features {
        self.sender.features
    }

    /// A handle that sends on this connection.
    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Sends at once, as [`Sender::send`] does.
    pub fn send(&self, message: &Message<'_>) -> Result<(), Error> {
        self.sender.send(message)
    }

    /// Replaces all of this connection's subscriptions, and returns when they are live. Messages
    /// that arrive meanwhile are kept for [`receive`](Self::receive).
    pub fn subscribe<'a>(
        &mut self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<(), Error> {
        let body = &subscription::encode(&list.into_iter().map(Into::into).collect::<Vec<_>>())?;
        match self.ask(Frame { method: subscription::METHOD, body, ..Frame::default() })?.body {
            answer if answer == subscription::ACCEPTED => Ok(()),
            refusal => Err(Error::Refused(String::from_utf8_lossy(&refusal).into_owned())),
        }
    }

    /// The next message, as a view into the client's buffer. `None` waits for ever, and a zero
    /// time-out not at all.
    ///
    /// [`Error::Gap`] and [`Error::NoResponders`] arrive here, at their place in the stream.
    #[inline(always)]
    pub fn receive(&mut self, timeout: Option<Duration>) -> Result<Frame<'_>, Error> {
        if !self.inbox.has_message() {
            self.wait_for_message(timeout)?;
        }
        self.inbox.next_message()
    }

    /// Returns when the broker has routed all that this connection sent before, which leaves out
    /// what a [`Batch`](crate::Batch) still holds. Needs [`Features::FLUSH`].
    pub fn flush(&mut self) -> Result<(), Error> {
        self.ask_extension(Features::FLUSH, extension::FLUSH).map(drop)
    }

    /// The broker's counters. Needs [`Features::STATS`].
    #[cfg(feature = "stats")]
    pub fn stats(&mut self) -> Result<crate::Stats, Error> {
        let document = self.ask_extension(Features::STATS, extension::STATS)?;
        serde_json::from_slice(&document).map_err(|_| Error::BadAnswer)
    }

    pub(crate) fn open(options: &Options) -> Result<Self, Error> {
        if FieldTooLong::check("process name", &options.process_name)? == 0 {
            return Err(Error::MissingField("process name"));
        }
        let mut client = Self::shake_hands(options).map_err(|error| {
            let cause = match error {
                Error::Io(cause) => cause,
                Error::TimedOut => {
                    io::Error::new(io::ErrorKind::TimedOut, "the broker sent no greeting")
                }
                _ => io::Error::new(
                    io::ErrorKind::ConnectionAborted,
                    "the broker hung up; it may be stopping, or at its connection limit",
                ),
            };
            Error::Connect { path: options.socket.clone(), cause }
        })?;
        if !options.features.is_empty() {
            let list = options.features.to_list();
            let answer = client.ask(Frame {
                method: extension::NEGOTIATE,
                uri: list.as_bytes(),
                ..Frame::default()
            })?;
            // The original refuses the request as an empty subscription, with no method.
            if answer.method == extension::NEGOTIATE {
                client.sender.features = Features::from_list(&answer.uri) & options.features;
            }
        }
        Ok(client)
    }

    fn shake_hands(options: &Options) -> Result<Self, Error> {
        let socket = Socket::connect(&options.socket, options.answer_timeout)?;
        let mut waiter = Waiter::new(options.busy_poll);
        let mut packet = [0; 9];
        let bytes = waiter.receive(&socket, &mut packet, Some(options.answer_timeout))?;
        let Some(greeting @ Greeting { layout_version: LAYOUT_VERSION, .. }) =
            Greeting::parse(&packet[..bytes])
        else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the server does not speak fims layout 1",
            )
            .into());
        };
        socket.send(&[IoSlice::new(&greeting.to_bytes())])?;
        socket.send(&[IoSlice::new(&options.process_name)])?;

        let advertised = MESSAGE_BYTES_MAX.min(greeting.max_message_size as usize);
        // The original advertises the same size whatever the host can carry.
        let message_bytes_max = advertised.min(socket.packet_bytes_max()?);
        let link = Link { socket, process_name: options.process_name.clone(), message_bytes_max };
        Ok(Self {
            sender: Sender { link: Arc::new(link), features: Features::empty() },
            waiter,
            inbox: Inbox::new(MESSAGE_BYTES_MAX),
            answer_timeout: options.answer_timeout,
        })
    }

    fn read_packet(&mut self, timeout: Option<Duration>) -> Result<usize, Error> {
        self.waiter.receive(&self.sender.link.socket, self.inbox.buffer(), timeout)
    }

    #[inline(never)]
    fn wait_for_message(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        let started = Instant::now();
        let mut left = timeout;
        loop {
            let bytes = self.inbox.restore().map_or_else(|| self.read_packet(left), Ok)?;
            self.inbox.take_packet(bytes)?;
            if self.inbox.has_message() {
                return Ok(());
            }
            left = timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
        }
    }

    fn ask_extension(&mut self, feature: Features, method: &[u8]) -> Result<Vec<u8>, Error> {
        if !self.features().contains(feature) {
            return Err(Error::NotGranted(feature));
        }
        let answer = self.ask(Frame { method, ..Frame::default() })?;
        if answer.method == method { Ok(answer.body) } else { Err(Error::BadAnswer) }
    }

    fn ask(&mut self, request: Frame<'_>) -> Result<Answer, Error> {
        self.sender
            .send_after(&[], &Frame { process_name: &self.sender.link.process_name, ..request })?;
        self.inbox.expect_answer();
        let started = Instant::now();
        let mut body = Vec::new();
        while body.len() <= ANSWER_BYTES_MAX {
            if self.inbox.is_full() {
                return Err(Error::TooManyUnread);
            }
            let left = self.answer_timeout.checked_sub(started.elapsed()).ok_or(Error::TimedOut)?;
            let bytes = self.read_packet(Some(left))?;
            if let Some(part) = self.inbox.take_while_awaiting(bytes) {
                body.extend_from_slice(part.body);
                if is_last_part(&part) {
                    return Ok(Answer { method: part.method.into(), uri: part.uri.into(), body });
                }
            }
        }
        Err(Error::BadAnswer)
    }
}

/// For `poll` and its kin. The client may hold messages that the socket no longer shows, so
/// [`receive`](Client::receive) with a zero time-out until it times out before waiting on this.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.link.socket.as_fd()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").field("sender", &self.sender).finish_non_exhaustive()
    }
}
