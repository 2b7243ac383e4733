use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fims_wire::extension::Features;

use super::{BlockingSession, Purpose, State};
use crate::cipher::Scheme;
use crate::deadline::Deadline;
use crate::logic::{Edit, OwnedSubscription, Question};
use crate::session::ResponderWait;
use crate::{Error, Message, Subscription};

/// All that a [`Client`](crate::Client) does besides receiving, from any number of threads. Messages
/// that arrive during one of its waits are kept for the client to receive. The connection closes
/// on [`close`](Self::close), or when the client and all its senders are dropped.
#[derive(Clone)]
pub struct Sender(pub(super) Arc<BlockingSession>);

impl Sender {
    /// Sends at once, straight from a plain body into the lane or the socket. It waits while that
    /// is full, up to the [send time-out](crate::Options::send_timeout), and fails while
    /// there is no connection.
    pub fn send(&self, message: &Message<'_>) -> Result<(), Error> {
        let session = &self.0.session;
        self.0.send(&session.borrow_connection(), message, session.send_deadline())
    }

    /// As [`send`](Self::send), but fails with [`Full`](Error::Full) instead of waiting.
    pub fn try_send(&self, message: &Message<'_>) -> Result<(), Error> {
        self.0.send(&self.0.session.borrow_connection(), message, Deadline::Now)
    }

    /// Replaces all subscriptions, and returns when the new ones are live. Each is a URI, in which a
    /// segment `*` matches any one segment, or a [`Subscription`](crate::Subscription) with options.
    pub fn subscribe<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<(), Error> {
        let list = list.into_iter().map(OwnedSubscription::new);
        self.ask(Question::Edit(Edit::replace(self.0.own_queue(), list))).map(drop)
    }

    /// Adds one subscription, and returns when it is live. The others miss nothing meanwhile.
    pub fn add_subscription<'a>(
        &self,
        subscription: impl Into<Subscription<'a>>,
    ) -> Result<(), Error> {
        let edit = Edit::add(self.0.own_queue(), OwnedSubscription::new(subscription));
        self.ask(Question::Edit(edit)).map(drop)
    }

    /// Removes the subscriptions to exactly this URI, if any. What has already arrived for them can
    /// still be received.
    pub fn remove_subscription(&self, uri: impl AsRef<[u8]>) -> Result<(), Error> {
        self.ask(Question::Edit(Edit::remove(uri.as_ref()))).map(drop)
    }

    /// Returns when the broker has routed all that this connection sent before, which leaves out
    /// what a [`Batch`](crate::Batch) still holds. Needs [`Features::FLUSH`].
    pub fn flush(&self) -> Result<(), Error> {
        self.ask(Question::Flush).map(drop)
    }

    /// The broker's counters. Needs [`Features::STATS`].
    #[cfg(feature = "stats")]
    pub fn stats(&self) -> Result<crate::Stats, Error> {
        serde_json::from_slice(&self.ask(Question::Stats)?).map_err(|_| Error::BadAnswer)
    }

    /// Returns when there is a connection with its subscriptions, as far as is known. With a zero
    /// time-out it only looks.
    pub fn wait_until_connected(&self, timeout: Duration) -> Result<(), Error> {
        let session = self.0.claimed_session()?;
        let is_settled =
            |state: &mut State| state.core.has_ended() || !session.connection().is_down();
        let _ = self.0.wait(Purpose::Other, Deadline::after(timeout), is_settled);
        session.check_connected()
    }

    /// Returns as soon as a request to this URI would have a responder, or fails with
    /// [`TimedOut`](Error::TimedOut). It outlasts reconnections. With a zero time-out it only looks.
    /// To wait for the first connection too, see [`connect_timeout`](crate::Options::connect_timeout).
    pub fn wait_for_responder(
        &self,
        uri: impl AsRef<[u8]>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let wait = ResponderWait::new(uri.as_ref(), timeout)?;
        loop {
            let (question, deadline) = wait.question(self.0.session.options.answer_timeout);
            let answer = self.0.ask(question, deadline);
            let Some(delay) = wait.judge(answer, self.0.lock()?.core.has_ended())? else {
                return Ok(());
            };
            std::thread::sleep(delay);
        }
    }

    /// The largest frame that can be sent: its 12-byte header, strings and plain body together.
    pub fn max_message_size(&self) -> usize {
        self.0.session.message_bytes_max(&self.0.session.connection())
    }

    /// Whether it has a key, of either kind.
    pub fn is_keyed(&self) -> bool {
        !matches!(self.0.session.scheme, Scheme::Plain)
    }

    /// How it encrypts bodies.
    pub fn scheme(&self) -> &Scheme {
        &self.0.session.scheme
    }

    /// The extensions that the broker granted.
    pub fn features(&self) -> Features {
        self.0.session.connection().negotiated.features
    }

    /// Whether its messages go through a [lane](crate::Options::lane).
    pub fn has_lane(&self) -> bool {
        self.0.session.connection().has_lane()
    }

    /// Why it has no lane, in words for people. With a lane it is empty.
    pub fn why_no_lane(&self) -> String {
        self.0.session.connection().why_no_lane.clone().unwrap_or_default()
    }

    pub(super) fn ask(&self, question: Question) -> Result<Vec<u8>, Error> {
        self.0.ask(question, Deadline::after(self.0.session.options.answer_timeout))
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Sender").field(&self.0.session.options).finish()
    }
}
