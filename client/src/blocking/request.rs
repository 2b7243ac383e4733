use std::time::Duration;

use super::messages::Messages;
use super::sender::Sender;
use super::{Purpose, State};
use crate::deadline::Deadline;
use crate::logic::{Core, WaitId};
use crate::{Error, Message, OwnedFrame};

/// A request in flight. If it is dropped, its reply is discarded.
///
/// ```no_run
/// # use std::time::Duration;
/// # use fims_client::{Client, Message};
/// # let client = Client::connect("example")?;
/// let ask = |uri| client.start_request(&Message::new("get", uri), Duration::from_secs(1));
/// let (first, second) = (ask("/ess/1/soc")?, ask("/ess/2/soc")?);
/// println!("{:?} {:?}", first.wait()?, second.wait()?);
/// # Ok::<(), fims_client::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct PendingReply {
    sender: Sender,
    wait_id: WaitId,
    deadline: Deadline,
}

impl Sender {
    /// Sends the message with a replyto of its own, and waits for the first reply.
    ///
    /// It fails with [`TimedOut`](Error::TimedOut), [`NoResponders`](Error::NoResponders) or
    /// [`Disconnected`](Error::Disconnected), and is never sent twice. It
    /// [expires](Message::deadline) with its time-out. If the only replies could not be opened, the
    /// error at the time-out says so.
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
        let deadline = Deadline::after(timeout);
        let pending = |wait_id| PendingReply { sender: self.clone(), wait_id, deadline };
        self.send_request(message, deadline, Core::begin_request, pending)
    }

    /// Sends a [request](Self::request), and gives every reply until the time-out or, if there is
    /// a count, until that many have come. Reaching the time-out is no error.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use fims_client::{Client, Message};
    /// # let client = Client::connect("example")?;
    /// for reply in client.request_all(&Message::new("get", "/version"), Duration::from_secs(1), None)? {
    ///     println!("{:?}", reply?);
    /// }
    /// # Ok::<(), fims_client::Error>(())
    /// ```
    pub fn request_all(
        &self,
        message: &Message<'_>,
        timeout: Duration,
        count: Option<usize>,
    ) -> Result<Messages, Error> {
        let deadline = Deadline::after(timeout);
        let replies =
            |queue| Messages::new(self, queue, Some(deadline), count.unwrap_or(usize::MAX));
        self.send_request(message, deadline, Core::begin_request_to_all, replies)
    }

    /// `hold` makes what ends the wait when it is dropped, also if the send fails.
    fn send_request<Id, Held>(
        &self,
        message: &Message<'_>,
        deadline: Deadline,
        begin: impl FnOnce(&mut Core) -> Result<(Id, String), Error>,
        hold: impl FnOnce(Id) -> Held,
    ) -> Result<Held, Error> {
        let shared = &self.0;
        let subscription = shared.lock()?.core.reply_subscription();
        subscription.map(|question| shared.ask(question, deadline)).transpose()?;
        let connection = shared.session.connection();
        let (id, replyto) = begin(&mut shared.lock()?.core)?;
        let pending = hold(id);
        let sent_by = shared.session.send_deadline().min(deadline);
        match shared.send(&connection, &message.requesting(&replyto, deadline), sent_by) {
            Err(Error::Full) if sent_by == deadline => Err(Error::TimedOut),
            outcome => outcome.map(|()| pending),
        }
    }
}

impl PendingReply {
    /// Waits for the reply, until the request's time-out.
    pub fn wait(self) -> Result<OwnedFrame, Error> {
        self.sender
            .0
            .outcome(self.wait_id, Purpose::Other, self.deadline)
            .map(OwnedFrame::from_bytes)
    }

    /// Whether [`wait`](Self::wait) would return at once. This reads what has arrived.
    pub fn is_ready(&self) -> bool {
        let has_outcome = |state: &mut State| state.core.has_outcome(self.wait_id);
        let waited = self.sender.0.wait(Purpose::Other, Deadline::Now, has_outcome);
        matches!(waited, Ok(_) | Err(Error::Forked)) || self.deadline.has_passed()
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        if let Some(mut state) = self.sender.0.lock_unless_inherited() {
            state.core.abandon(self.wait_id);
        }
    }
}
