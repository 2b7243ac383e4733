use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fims_wire::extension::Features;
use fims_wire::subscription::Subscription;

use super::{Batch, PendingReply, Purpose, Shared};
use crate::line::Deadline;
use crate::logic::{Ask, Core, Edit, Scheme};
use crate::{Error, Message, OwnedFrame};

/// All that a [`Client`](crate::Client) does besides receiving, from any number of threads. Messages
/// that arrive during one of its waits are kept for the client to receive. The connection closes
/// when the client and all its senders are dropped.
#[derive(Clone)]
pub struct Sender(pub(super) Arc<Shared>);

impl Sender {
    /// Sends at once, in one vectored write that does not copy a plain body. It waits while the
    /// socket is full, and fails while there is no connection.
    pub fn send(&self, message: &Message<'_>) -> Result<(), Error> {
        let line = &self.0.line;
        line.send(&line.link(), &[], message, Deadline::Never)
    }

    /// Starts gathering messages into packets.
    pub fn batch(&self) -> Batch {
        Batch::new(self.clone())
    }

    /// Sends the message with a replyto of its own, and waits for the first reply.
    ///
    /// It fails with [`TimedOut`](Error::TimedOut), [`NoResponders`](Error::NoResponders) or
    /// [`Disconnected`](Error::Disconnected), and is never sent twice. If the only replies could
    /// not be opened, the error at the time-out says so.
    pub fn request(&self, message: &Message<'_>, timeout: Duration) -> Result<OwnedFrame, Error> {
        self.start_request(message, timeout)?.wait()
    }

    /// Sends a [request](Self::request) and does not wait, so that many can be in flight. The
    /// time-out counts from now. The first request subscribes to `/_reply/<128 random bits>`.
    pub fn start_request(
        &self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<PendingReply, Error> {
        let (shared, deadline) = (&self.0, Deadline::after(timeout));
        let subscription = shared.state.lock().core.reply_subscription();
        subscription.map(|ask| shared.ask(ask, deadline)).transpose()?;
        let link = shared.line.link();
        let (ticket, replyto) = shared.state.lock().core.call()?;
        let pending = PendingReply::new(self.clone(), ticket, deadline);
        shared.line.send(&link, &[], &message.replyto(&replyto), deadline)?;
        Ok(pending)
    }

    /// Replaces all subscriptions, and returns when the new ones are live.
    pub fn subscribe<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<(), Error> {
        self.ask(Ask::Edit(Edit::replace(self.0.inbox, list.into_iter().map(Into::into)))).map(drop)
    }

    /// Adds one subscription, and returns when it is live. The others miss nothing meanwhile.
    pub fn add_subscription<'a>(
        &self,
        subscription: impl Into<Subscription<'a>>,
    ) -> Result<(), Error> {
        self.ask(Ask::Edit(Edit::add(self.0.inbox, subscription.into()))).map(drop)
    }

    /// Removes the subscriptions to exactly this URI, if any. What has already arrived for them can
    /// still be received.
    pub fn remove_subscription(&self, uri: impl AsRef<[u8]>) -> Result<(), Error> {
        self.ask(Ask::Edit(Edit::remove(uri.as_ref()))).map(drop)
    }

    /// Returns when the broker has routed all that this connection sent before, which leaves out
    /// what a [`Batch`] still holds. Needs [`Features::FLUSH`].
    pub fn flush(&self) -> Result<(), Error> {
        self.ask(Ask::Flush).map(drop)
    }

    /// The broker's counters. Needs [`Features::STATS`].
    #[cfg(feature = "stats")]
    pub fn stats(&self) -> Result<crate::Stats, Error> {
        serde_json::from_slice(&self.ask(Ask::Stats)?).map_err(|_| Error::BadAnswer)
    }

    /// Returns when there is a connection with its subscriptions, as far as is known. With a zero
    /// time-out it only looks.
    pub fn wait_until_connected(&self, timeout: Duration) -> Result<(), Error> {
        let mut is_connected = false;
        let is_settled = |core: &mut Core| {
            is_connected = !self.0.line.link().is_down();
            is_connected || core.is_closed()
        };
        let _ = self.0.wait(Purpose::Other, Deadline::after(timeout), is_settled);
        is_connected.then_some(()).ok_or(Error::Disconnected)
    }

    /// The largest frame that can be sent: its 12-byte header, strings and plain body together.
    pub fn max_message_size(&self) -> usize {
        self.0.line.message_bytes_max(&self.0.line.link())
    }

    /// Whether it has a key, of either kind.
    pub fn is_keyed(&self) -> bool {
        !matches!(self.0.line.scheme, Scheme::Plain)
    }

    /// The extensions that the broker granted.
    pub fn features(&self) -> Features {
        self.0.line.link().terms.features
    }

    fn ask(&self, ask: Ask) -> Result<Vec<u8>, Error> {
        self.0.ask(ask, Deadline::after(self.0.line.options.answer_timeout))
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Sender").field(&self.0.line.options).finish()
    }
}
