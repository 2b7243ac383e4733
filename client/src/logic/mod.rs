//! All that a client decides, with no sockets and no clock. Every client drives one [`Core`].
//!
//! Whatever awaits the broker or a responder holds a [`Ticket`], and finds its outcome here when it
//! next looks. Messages wait in queues. Nothing is ever in the hands of a waiter, so giving up a
//! wait loses nothing.

mod asks;
mod backoff;
mod cipher;
mod interests;
mod queue;
mod waits;

use std::task::{Poll, Waker};

use fims_wire::extension::{self, Features};
use fims_wire::uri::REPLY_PREFIX;
use fims_wire::{Dialect, Frame};

pub use self::asks::Ask;
use self::asks::Asks;
pub use self::backoff::Backoff;
pub use self::cipher::{Decryptor, Encryptor, Scheme};
pub use self::interests::Edit;
use self::interests::Interests;
pub use self::queue::{Item, QueueId, Queues};
pub use self::waits::Ticket;
use self::waits::Waits;
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connected,
    Reconnecting,
    Closed,
}

/// What a connection has settled with its broker.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub features: Features,
    pub message_bytes_max: usize,
}

pub struct Core {
    pub queues: Queues,
    process_name: Vec<u8>,
    scheme: Scheme,
    decryptor: Decryptor,
    state: State,
    terms: Terms,
    interests: Interests,
    asks: Asks,
    waits: Waits,
    /// Until then nobody knows the reply URIs, and packets need not be searched for them.
    has_called: bool,
}

impl Core {
    /// `identity` must be random: it makes the reply URIs unique.
    pub fn new(process_name: &[u8], scheme: &Scheme, terms: Terms, identity: u128) -> Self {
        Self {
            queues: Queues::default(),
            process_name: process_name.into(),
            scheme: scheme.clone(),
            decryptor: scheme.decryptor(),
            state: State::Connected,
            terms,
            interests: Interests::new(format!("{REPLY_PREFIX}/{identity:032x}")),
            asks: Asks::default(),
            waits: Waits::default(),
            has_called: false,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.state == State::Connected
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Queues a question for the broker, which [`transmit`](Self::transmit) then sends.
    pub fn ask(&mut self, ask: Ask) -> Ticket {
        let ticket = self.waits.begin();
        match ask.feature() {
            _ if !self.is_connected() => self.settle_offline(ticket, &ask),
            Some(feature) if !self.terms.features.contains(feature) => {
                self.waits.finish(ticket, Err(Error::NotGranted(feature)));
            }
            _ => self.asks.push(ticket, ask),
        }
        ticket
    }

    /// What must be asked before the first request.
    pub fn reply_subscription(&self) -> Option<Ask> {
        self.interests.reply_subscription().map(Ask::Edit)
    }

    /// Awaits a reply, and gives the URI for it.
    pub fn call(&mut self) -> Result<(Ticket, String), Error> {
        if !self.is_connected() {
            return Err(Error::Disconnected);
        }
        self.has_called = true;
        let ticket = self.waits.begin();
        Ok((ticket, format!("{}/{ticket}", self.interests.reply_prefix())))
    }

    /// The reply to a call as a whole frame, or the body of the answer to an ask. It is given once.
    pub fn poll_outcome(&mut self, ticket: Ticket, waker: &Waker) -> Poll<Result<Vec<u8>, Error>> {
        self.waits.poll(ticket, waker)
    }

    pub fn has_outcome(&self, ticket: Ticket) -> bool {
        self.waits.is_finished(ticket)
    }

    /// Ends a wait, and gives the best reason why it had no outcome.
    pub fn abandon(&mut self, ticket: Ticket) -> Error {
        self.asks.withdraw(ticket);
        self.waits.abandon(ticket).unwrap_or(Error::TimedOut)
    }

    /// Whether reading on would serve anyone. If not, the broker may as well keep the messages.
    #[cfg(feature = "tokio")]
    pub fn wants_input(&self) -> bool {
        self.waits.has_unfinished() || self.queues.has_room()
    }

    pub fn has_unsent(&self) -> bool {
        self.asks.unsent().is_some()
    }

    /// Offers the next packet for the broker, if there is one, to `send`, which says if it left.
    pub fn transmit(&mut self, send: impl Fn(&[u8]) -> bool) {
        while let Some(ask) = self.asks.unsent() {
            // Requests that start together each ask for the subscription to replies.
            if matches!(ask, Ask::Edit(edit) if self.interests.has_replies_of(edit)) {
                self.settle_first(Ok(Vec::new()));
                continue;
            }
            match self.encode(ask) {
                Ok(packet) if send(&packet) => return self.asks.mark_sent(),
                Ok(_) => return,
                Err(error) => self.settle_first(Err(error)),
            }
        }
    }

    /// Whether the packet is all messages, so that a reader of everything may use it where it lies.
    pub fn is_only_messages(&self, mut packet: &[u8]) -> bool {
        while let Ok((frame, rest)) = Frame::split_first(packet, Dialect::Long) {
            if frame.method.is_empty() || frame.is_for_broker() || self.is_reply_uri(frame.uri) {
                return false;
            }
            // The broker's own frames have packets to themselves.
            if !self.has_called || rest.is_empty() {
                return true;
            }
            packet = rest;
        }
        false
    }

    pub fn take_packet(&mut self, mut packet: &[u8]) {
        while !packet.is_empty() {
            match Frame::split_first(packet, Dialect::Long) {
                Ok((frame, rest)) => {
                    self.take_frame(frame);
                    packet = rest;
                }
                Err(flaw) => return self.queues.tell_all(&flaw.into()),
            }
        }
    }

    /// The connection has been read to its end.
    pub fn disconnected(&mut self, will_reconnect: bool) {
        if self.is_connected() {
            self.queues.tell_all(&Error::Disconnected);
        }
        while let Some((ticket, ask)) = self.asks.pop() {
            self.settle_offline(ticket, &ask);
        }
        self.waits.fail_all(&Error::Disconnected);
        if will_reconnect && !self.is_closed() {
            self.state = State::Reconnecting;
        } else {
            self.state = State::Closed;
            self.queues.end_all();
        }
    }

    /// The `sub` frame that gives a new connection the old one's subscriptions.
    pub fn restoration(&self) -> Option<Vec<u8>> {
        let list = self.interests.list().ok().filter(|_| !self.interests.is_empty())?;
        self.subscription_packet(&list).ok()
    }

    /// There is a new connection, on which the broker has accepted `restored`.
    pub fn reconnected(&mut self, terms: Terms, restored: Option<&[u8]>) {
        (self.state, self.terms) = (State::Connected, terms);
        self.queues.tell_all(&Error::Reconnected);
        if self.restoration().as_deref() != restored {
            let ticket = self.ask(Ask::Edit(Edit::none()));
            self.waits.abandon(ticket);
        }
    }

    fn encode(&self, ask: &Ask) -> Result<Vec<u8>, Error> {
        let packet = match ask {
            Ask::Edit(edit) => self.subscription_packet(&self.interests.edited(edit).list()?)?,
            _ => self.packet(Frame { method: ask.answer_method(), ..Frame::default() })?,
        };
        match (packet.len(), self.terms.message_bytes_max) {
            (bytes, bytes_max) if bytes > bytes_max => {
                Err(Error::MessageTooLarge { bytes, bytes_max })
            }
            _ => Ok(packet),
        }
    }

    fn subscription_packet(&self, list: &[u8]) -> Result<Vec<u8>, Error> {
        let body = &self.scheme.list_for_broker(list);
        self.packet(Frame { method: fims_wire::subscription::METHOD, body, ..Frame::default() })
    }

    fn packet(&self, frame: Frame<'_>) -> Result<Vec<u8>, Error> {
        let mut packet = Vec::new();
        Frame { process_name: &self.process_name, ..frame }
            .append_to(&mut packet, Dialect::Long)?;
        Ok(packet)
    }

    fn take_frame(&mut self, frame: Frame<'_>) {
        match frame.method {
            [] | extension::FLUSH | extension::STATS => self.take_answer(&frame),
            extension::GAP => self.queues.tell_all(
                &extension::parse_gap(frame.body)
                    .map_or(Error::BadAnswer, |shed| Error::Gap { shed }),
            ),
            extension::NO_RESPONDERS => {
                let error =
                    Error::NoResponders { uri: frame.uri.into(), replyto: frame.replyto.into() };
                if let Some(ticket) = self.awaited_call(frame.replyto) {
                    self.waits.finish(ticket, Err(error));
                } else if !self.is_reply_uri(frame.replyto) {
                    self.queues.deliver(&Frame { uri: frame.replyto, ..frame }, Err(error));
                }
            }
            extension::DENIED => {
                let error = Error::Denied { uri: frame.uri.into(), replyto: frame.replyto.into() };
                match self.awaited_call(frame.replyto) {
                    Some(ticket) => self.waits.finish(ticket, Err(error)),
                    None => self.queues.tell_all(&error),
                }
            }
            _ if frame.is_for_broker() => self.queues.tell_all(&Error::BadAnswer),
            _ if self.is_reply_uri(frame.uri) => self.take_reply(frame),
            _ => self.queues.deliver(&frame, self.decryptor.open(frame)),
        }
    }

    fn take_reply(&mut self, frame: Frame<'_>) {
        let Some(ticket) = self.awaited_call(frame.uri) else {
            return log::debug!("a late reply to {} was discarded", frame.uri.escape_ascii());
        };
        match self.decryptor.open(frame) {
            Ok(reply) => self.waits.finish(ticket, Ok(reply.into_bytes())),
            // A forgery must not keep the true reply out.
            Err(refusal) => self.waits.note_refusal(ticket, refusal),
        }
    }

    fn take_answer(&mut self, frame: &Frame<'_>) {
        match self.asks.take_part(frame) {
            Some(Ok(body)) if frame.method.is_empty() => {
                self.settle_first(self.scheme.read_verdict(&body).map(|()| Vec::new()));
            }
            Some(outcome) => self.settle_first(outcome),
            None => {}
        }
    }

    fn settle_first(&mut self, outcome: Result<Vec<u8>, Error>) {
        if let Some((ticket, ask)) = self.asks.pop() {
            if let Ask::Edit(edit) = &ask
                && (outcome.is_ok() || edit.only_removes())
            {
                self.apply(edit);
            }
            self.waits.finish(ticket, outcome);
        }
    }

    /// Removing needs no broker: the next connection simply does without.
    fn settle_offline(&mut self, ticket: Ticket, ask: &Ask) {
        match ask {
            Ask::Edit(edit) if edit.only_removes() => {
                self.apply(edit);
                self.waits.finish(ticket, Ok(Vec::new()));
            }
            _ => self.waits.finish(ticket, Err(Error::Disconnected)),
        }
    }

    fn apply(&mut self, edit: &Edit) {
        self.interests = self.interests.edited(edit);
        if let Some((queue, list)) = edit.replacement() {
            self.queues.refilter(queue, list);
        }
    }

    fn is_reply_uri(&self, uri: &[u8]) -> bool {
        self.has_called && uri.starts_with(self.interests.reply_prefix().as_bytes())
    }

    fn awaited_call(&self, uri: &[u8]) -> Option<Ticket> {
        let number =
            uri.strip_prefix(self.interests.reply_prefix().as_bytes())?.strip_prefix(b"/")?;
        let ticket = str::from_utf8(number).ok()?.parse().ok()?;
        (self.waits.is_unfinished(ticket) && !self.asks.contains(ticket)).then_some(ticket)
    }
}
