//! All that a client decides, with no sockets and no clock. Every client drives one [`Core`].
//!
//! Whatever awaits the broker or a responder holds a [`WaitId`], and finds its outcome here when it
//! next looks. Messages wait in queues. Nothing is ever in the hands of a waiter, so giving up a
//! wait loses nothing.

mod answer;
mod backoff;
mod clock;
mod encoder;
mod ledger;
mod negotiated;
mod questions;
mod queue;
mod queues;
mod sorting;
mod subscription;
mod subscription_list;
mod waits;

use std::task::{Poll, Waker};

use fims_wire::Frame;
use fims_wire::extension::{self, Receipts};
use fims_wire::uri::REPLY_PREFIX;

pub use self::answer::read_subscription_answer;
pub use self::backoff::Backoff;
pub use self::clock::BrokerClock;
use self::encoder::Encoder;
pub use self::encoder::Restoration;
pub use self::negotiated::Negotiated;
use self::questions::Questions;
pub use self::questions::{Question, read_drop_answer};
pub use self::queue::{Item, Next, charge};
pub use self::queues::{QueueId, Queues};
use self::sorting::{ALL_REPLIES, Announced, CurrentTerms};
pub use self::subscription::OwnedSubscription;
pub use self::subscription_list::Edit;
use self::subscription_list::SubscriptionList;
pub use self::waits::WaitId;
use self::waits::Waits;
use crate::Error;
use crate::cipher::{Decryptor, Scheme};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Connected,
    Reconnecting,
    /// For good.
    Disconnected,
    /// By the program.
    Closed,
}

pub struct Core {
    pub queues: Queues,
    encoder: Encoder,
    decryptor: Decryptor,
    state: State,
    negotiated: Negotiated,
    subscriptions: SubscriptionList,
    questions: Questions,
    waits: Waits,
    /// Until then nobody knows the reply URIs, and packets need not be searched for them.
    has_requested: bool,
    /// Whether one of the subscriptions names `/_bus`.
    hears_presence: bool,
    announced: Announced,
    terms: CurrentTerms,
}

impl Core {
    /// `identity` must be random: it makes the reply URIs unique.
    pub fn new(
        process_name: &[u8],
        scheme: &Scheme,
        decryptor: Decryptor,
        negotiated: Negotiated,
        identity: u128,
    ) -> Self {
        Self {
            queues: Queues::default(),
            encoder: Encoder { process_name: process_name.into(), scheme: scheme.clone() },
            decryptor,
            state: State::Connected,
            negotiated,
            subscriptions: SubscriptionList::new(format!("{REPLY_PREFIX}/{identity:032x}")),
            questions: Questions::default(),
            waits: Waits::default(),
            has_requested: false,
            hears_presence: false,
            announced: Announced::default(),
            terms: CurrentTerms::default(),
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
        match self.negotiated.require(question.features()) {
            _ if !self.is_connected() => self.settle_offline(wait_id, &question),
            Err(lacking) => self.waits.finish(wait_id, Err(lacking)),
            Ok(()) => self.questions.push(wait_id, question),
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

    /// Collects every reply in a queue, and gives that and the URI for them.
    pub fn begin_request_to_all(&mut self) -> Result<(QueueId, String), Error> {
        if !self.is_connected() {
            return Err(self.offline_error());
        }
        self.has_requested = true;
        let queue = self.queues.open_for_call();
        Ok((queue, format!("{}{ALL_REPLIES}{queue}", self.subscriptions.reply_prefix())))
    }

    /// The reply to a request as a whole frame, or the body of the answer to a question. It is given once.
    pub fn poll_outcome(&mut self, wait_id: WaitId) -> Poll<Result<Vec<u8>, Error>> {
        self.waits.poll(wait_id)
    }

    /// It is woken when the wait has its outcome.
    pub fn set_waker(&mut self, wait_id: WaitId, waker: &Waker) {
        self.waits.set_waker(wait_id, waker);
    }

    pub fn has_outcome(&self, wait_id: WaitId) -> bool {
        self.waits.is_finished(wait_id)
    }

    /// Ends a wait, and gives the best reason why it had no outcome.
    pub fn abandon(&mut self, wait_id: WaitId) -> Error {
        self.questions.withdraw(wait_id);
        self.waits.abandon(wait_id).unwrap_or(Error::TimedOut)
    }

    /// Ends a queue's subscriptions without waiting for the broker, and gives its notices.
    pub fn close_subscriber(&mut self, queue: QueueId) -> Vec<Error> {
        if self.queues.is_open(queue) {
            let wait_id = self.ask(Question::Edit(Edit::replace(queue, [])));
            self.abandon(wait_id);
        }
        self.queues.close(queue)
    }

    /// Whether a reply or an answer is awaited.
    #[cfg(feature = "tokio")]
    pub fn awaits_outcome(&self) -> bool {
        self.has_questions() || self.waits.has_waker()
    }

    /// Their answers must be read though nobody waits for them, or later ones would never leave.
    pub fn has_questions(&self) -> bool {
        self.questions.first().is_some()
    }

    pub fn receipts_packet(&self, receipts: Receipts) -> Result<Vec<u8>, Error> {
        let body = &receipts.to_bytes();
        self.encoder.packet(Frame { method: extension::RECEIPTS, body, ..Frame::default() })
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
            match self.encoder.question(question, &self.subscriptions, self.negotiated) {
                Ok(packet) if send(&packet) => return self.questions.mark_sent(),
                Ok(_) => return,
                Err(error) => self.settle_first(Err(error)),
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
        self.queues.fail_calls(&self.offline_error());
        (self.announced, self.terms) = Default::default();
        self.subscriptions.withhold_nothing();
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

    pub fn restoration(&self) -> Restoration {
        Restoration { encoder: self.encoder.clone(), subscriptions: self.subscriptions.clone() }
    }

    /// There is a new connection, on which the broker has accepted `restored`.
    pub fn reconnected(&mut self, negotiated: Negotiated, restored: &Restoration) {
        (self.state, self.negotiated) = (State::Connected, negotiated);
        self.queues.ledger.begin_connection();
        self.queues.tell_all(&Error::Reconnected);
        for uri in restored.subscriptions.withheld() {
            self.subscriptions.withhold_uri(uri);
            self.tell_revoked(uri);
        }
        if self.subscriptions != restored.subscriptions {
            let wait_id = self.ask(Question::Edit(Edit::none()));
            self.waits.abandon(wait_id);
        }
    }

    fn tell_revoked(&mut self, uri: &[u8]) {
        self.queues.deliver(|it| it.is_to(uri), Err(Error::Revoked { uri: uri.into() }).into());
    }

    fn settle_first(&mut self, outcome: Result<Vec<u8>, Error>) {
        // A broker without the feature `revoked` refuses a list for what it had accepted before.
        if let (Err(refusal), Some(Question::Edit(edit))) = (&outcome, self.questions.first())
            && let Some(uri) = self.subscriptions.withhold(refusal, edit)
        {
            self.tell_revoked(&uri);
            return self.questions.ask_again();
        }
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
        self.hears_presence = self.subscriptions.names_the_bus();
        if let Some((queue, list)) = edit.replacement() {
            self.queues.refilter(queue, list);
        }
    }
}
