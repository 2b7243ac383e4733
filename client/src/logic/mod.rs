//! All that a client decides, with no sockets and no clock. Every client drives one [`Core`].
//!
//! Whatever awaits the broker or a responder holds a [`WaitId`], and finds its outcome here when it
//! next looks. Messages wait in queues. Nothing is ever in the hands of a waiter, so giving up a
//! wait loses nothing.

mod backoff;
mod cipher;
mod questions;
mod queue;
mod subscription;
mod subscription_list;
mod waits;

use std::task::{Poll, Waker};

use fims_wire::extension::{self, Features};
use fims_wire::uri::REPLY_PREFIX;
use fims_wire::{Dialect, Frame};

pub use self::backoff::Backoff;
pub use self::cipher::{Decryptor, Encryptor, Scheme};
pub use self::questions::Question;
use self::questions::Questions;
pub use self::queue::{Item, QueueId, Queues, charge};
pub use self::subscription::OwnedSubscription;
pub use self::subscription_list::Edit;
use self::subscription_list::SubscriptionList;
pub use self::waits::WaitId;
use self::waits::Waits;
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connected,
    Reconnecting,
    /// For good.
    Disconnected,
    /// By the program.
    Closed,
}

/// What a connection has settled with its broker.
#[derive(Clone, Copy, Debug)]
pub struct Negotiated {
    pub features: Features,
    pub message_bytes_max: usize,
}

pub struct Core {
    pub queues: Queues,
    process_name: Vec<u8>,
    scheme: Scheme,
    decryptor: Decryptor,
    state: State,
    negotiated: Negotiated,
    subscriptions: SubscriptionList,
    questions: Questions,
    waits: Waits,
    /// Until then nobody knows the reply URIs, and packets need not be searched for them.
    has_requested: bool,
}

impl Core {
    /// `identity` must be random: it makes the reply URIs unique.
    pub fn new(
        process_name: &[u8],
        scheme: &Scheme,
        negotiated: Negotiated,
        identity: u128,
    ) -> Self {
        Self {
            queues: Queues::default(),
            process_name: process_name.into(),
            scheme: scheme.clone(),
            decryptor: scheme.decryptor(),
            state: State::Connected,
            negotiated,
            subscriptions: SubscriptionList::new(format!("{REPLY_PREFIX}/{identity:032x}")),
            questions: Questions::default(),
            waits: Waits::default(),
            has_requested: false,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.state == State::Connected
    }

    /// Whether there will never be a connection again.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Disconnected | State::Closed)
    }

    /// The error for what needs a connection while there is none.
    pub fn offline_error(&self) -> Error {
        if self.state == State::Closed { Error::Closed } else { Error::Disconnected }
    }

    /// Queues a question for the broker, which [`transmit`](Self::transmit) then sends.
    pub fn ask(&mut self, question: Question) -> WaitId {
        let wait_id = self.waits.begin();
        match question.feature() {
            _ if !self.is_connected() => self.settle_offline(wait_id, &question),
            Some(feature) if !self.negotiated.features.contains(feature) => {
                self.waits.finish(wait_id, Err(Error::NotGranted(feature)));
            }
            _ => self.questions.push(wait_id, question),
        }
        wait_id
    }

    /// What must be asked before the first request.
    pub fn reply_subscription(&self) -> Option<Question> {
        self.subscriptions.reply_subscription().map(Question::Edit)
    }

    /// Awaits a reply, and gives the URI for it.
    pub fn begin_request(&mut self) -> Result<(WaitId, String), Error> {
        if !self.is_connected() {
            return Err(self.offline_error());
        }
        self.has_requested = true;
        let wait_id = self.waits.begin();
        Ok((wait_id, format!("{}/{wait_id}", self.subscriptions.reply_prefix())))
    }

    /// The reply to a request as a whole frame, or the body of the answer to a question. It is given once.
    pub fn poll_outcome(&mut self, wait_id: WaitId, waker: &Waker) -> Poll<Result<Vec<u8>, Error>> {
        self.waits.poll(wait_id, waker)
    }

    pub fn has_outcome(&self, wait_id: WaitId) -> bool {
        self.waits.is_finished(wait_id)
    }

    /// Ends a wait, and gives the best reason why it had no outcome.
    pub fn abandon(&mut self, wait_id: WaitId) -> Error {
        self.questions.withdraw(wait_id);
        self.waits.abandon(wait_id).unwrap_or(Error::TimedOut)
    }

    /// Whether reading on would serve anyone. If not, the broker may as well keep the messages.
    #[cfg(feature = "tokio")]
    pub fn wants_input(&self) -> bool {
        self.waits.has_unfinished() || self.queues.has_room()
    }

    pub fn has_unsent(&self) -> bool {
        self.questions.unsent().is_some()
    }

    /// Offers the next packet for the broker, if there is one, to `send`, which says if it left.
    pub fn transmit(&mut self, send: impl Fn(&[u8]) -> bool) {
        while let Some(question) = self.questions.unsent() {
            // Requests that start together each ask for the subscription to replies.
            if matches!(question, Question::Edit(edit) if self.subscriptions.has_replies_of(edit)) {
                self.settle_first(Ok(Vec::new()));
                continue;
            }
            match self.encode(question) {
                Ok(packet) if send(&packet) => return self.questions.mark_sent(),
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
            if !self.has_requested || rest.is_empty() {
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
        while let Some((wait_id, question)) = self.questions.pop() {
            self.settle_offline(wait_id, &question);
        }
        self.waits.fail_all(&self.offline_error());
        if !self.has_ended() {
            self.state = if will_reconnect { State::Reconnecting } else { State::Disconnected };
        }
        if self.has_ended() {
            self.queues.end_all();
        }
    }

    /// The program is done with the client, and so needs no notice of it.
    pub fn close(&mut self) {
        self.state = State::Closed;
        self.disconnected(false);
    }

    /// The `sub` frame that gives a new connection the old one's subscriptions.
    pub fn restoration(&self) -> Option<Vec<u8>> {
        let list = self.subscriptions.list().ok().filter(|_| !self.subscriptions.is_empty())?;
        self.subscription_packet(&list).ok()
    }

    /// There is a new connection, on which the broker has accepted `restored`.
    pub fn reconnected(&mut self, negotiated: Negotiated, restored: Option<&[u8]>) {
        (self.state, self.negotiated) = (State::Connected, negotiated);
        self.queues.tell_all(&Error::Reconnected);
        if self.restoration().as_deref() != restored {
            let wait_id = self.ask(Question::Edit(Edit::none()));
            self.waits.abandon(wait_id);
        }
    }

    fn encode(&self, question: &Question) -> Result<Vec<u8>, Error> {
        let packet = match question {
            Question::Edit(edit) => {
                self.subscription_packet(&self.subscriptions.edited(edit).list()?)?
            }
            _ => self.packet(Frame { method: question.answer_method(), ..Frame::default() })?,
        };
        match (packet.len(), self.negotiated.message_bytes_max) {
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
                if let Some(wait_id) = self.awaited_request(frame.replyto) {
                    self.waits.finish(wait_id, Err(error));
                } else if !self.is_reply_uri(frame.replyto) {
                    self.queues.deliver(&Frame { uri: frame.replyto, ..frame }, Err(error));
                }
            }
            extension::DENIED => {
                let error = Error::Denied { uri: frame.uri.into(), replyto: frame.replyto.into() };
                match self.awaited_request(frame.replyto) {
                    Some(wait_id) => self.waits.finish(wait_id, Err(error)),
                    None => self.queues.tell_all(&error),
                }
            }
            _ if frame.is_for_broker() => self.queues.tell_all(&Error::BadAnswer),
            _ if self.is_reply_uri(frame.uri) => self.take_reply(frame),
            _ => self.queues.deliver(&frame, self.decryptor.open(frame)),
        }
    }

    fn take_reply(&mut self, frame: Frame<'_>) {
        let Some(wait_id) = self.awaited_request(frame.uri) else {
            return log::debug!("a late reply to {} was discarded", frame.uri.escape_ascii());
        };
        match self.decryptor.open(frame) {
            Ok(reply) => self.waits.finish(wait_id, Ok(reply.into_bytes())),
            // A forgery must not keep the true reply out.
            Err(refusal) => self.waits.note_refusal(wait_id, refusal),
        }
    }

    fn take_answer(&mut self, frame: &Frame<'_>) {
        match self.questions.take_part(frame) {
            Some(Ok(body)) if frame.method.is_empty() => {
                self.settle_first(self.scheme.read_subscription_answer(&body).map(|()| Vec::new()));
            }
            Some(outcome) => self.settle_first(outcome),
            None => {}
        }
    }

    fn settle_first(&mut self, outcome: Result<Vec<u8>, Error>) {
        if let Some((wait_id, question)) = self.questions.pop() {
            if let Question::Edit(edit) = &question
                && (outcome.is_ok() || edit.only_removes())
            {
                self.apply(edit);
            }
            self.waits.finish(wait_id, outcome);
        }
    }

    /// Removing needs no broker: the next connection simply does without.
    fn settle_offline(&mut self, wait_id: WaitId, question: &Question) {
        match question {
            Question::Edit(edit) if edit.only_removes() => {
                self.apply(edit);
                self.waits.finish(wait_id, Ok(Vec::new()));
            }
            _ => self.waits.finish(wait_id, Err(self.offline_error())),
        }
    }

    fn apply(&mut self, edit: &Edit) {
        self.subscriptions = self.subscriptions.edited(edit);
        if let Some((queue, list)) = edit.replacement() {
            self.queues.refilter(queue, list);
        }
    }

    fn is_reply_uri(&self, uri: &[u8]) -> bool {
        self.has_requested && uri.starts_with(self.subscriptions.reply_prefix().as_bytes())
    }

    fn awaited_request(&self, uri: &[u8]) -> Option<WaitId> {
        let number =
            uri.strip_prefix(self.subscriptions.reply_prefix().as_bytes())?.strip_prefix(b"/")?;
        let wait_id = str::from_utf8(number).ok()?.parse().ok()?;
        (self.waits.is_unfinished(wait_id) && !self.questions.contains(wait_id)).then_some(wait_id)
    }
}
