//! The calls that wait. Each is that of a [`Sender`](crate::Sender).

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use super::subscriber::OwnQueue;
use super::{Client, ROOM_INTERVAL, STEP_END, pending_until, sleep};
use crate::blocking::State;
use crate::deadline::Deadline;
use crate::logic::{Core, OwnedSubscription, Question, WaitId, read_drop_answer};
use crate::session::ResponderWait;
use crate::transport::Connection;
use crate::{Error, Message, OwnedFrame, Subscription};

/// A wait that is given up on drop.
struct Wait<'a>(&'a Client, WaitId);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if let Some(mut state) = self.0.sender.0.lock_unless_inherited() {
            state.core.abandon(self.1);
        }
    }
}

impl Wait<'_> {
    async fn outcome(self, deadline: Deadline) -> Result<Vec<u8>, Error> {
        let Self(client, wait_id) = self;
        let look = |state: &mut State| state.core.poll_outcome(wait_id);
        match client.until(deadline, look, |core, waker| core.set_waker(wait_id, waker)).await {
            Err(Error::TimedOut) => Err(client.sender.0.lock()?.core.abandon(wait_id)),
            outcome => outcome?,
        }
    }
}

#[expect(missing_docs, reason = "those of `Sender` hold")]
impl Client {
    pub async fn send(&self, message: &Message<'_>) -> Result<(), Error> {
        let session = &self.sender.0.session;
        self.send_by(&session.connection(), message, session.send_deadline()).await
    }

    pub async fn request(
        &self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<OwnedFrame, Error> {
        let deadline = Deadline::after(timeout);
        let hold = |wait_id| Wait(self, wait_id);
        let wait = self.send_request(message, deadline, Core::begin_request, hold).await?;
        wait.outcome(deadline).await.map(OwnedFrame::from_bytes)
    }

    /// A reply that cannot be opened is an error among the others.
    pub async fn request_all(
        &self,
        message: &Message<'_>,
        timeout: Duration,
        count: Option<usize>,
    ) -> Result<Vec<Result<OwnedFrame, Error>>, Error> {
        let deadline = Deadline::after(timeout);
        let hold = |queue| OwnQueue(self, queue);
        let replies =
            self.send_request(message, deadline, Core::begin_request_to_all, hold).await?;
        replies.collect(Some(deadline), count.unwrap_or(usize::MAX)).await
    }

    /// A value that cannot be opened is an error among the others.
    pub async fn last_values(
        &self,
        list: &[Subscription<'_>],
    ) -> Result<Vec<Result<OwnedFrame, Error>>, Error> {
        let values = OwnQueue(self, self.sender.0.lock()?.core.queues.open_for_call());
        self.ask(Question::LastValues(values.1, owned(list)), self.answer_deadline()).await?;
        values.collect(None, usize::MAX).await
    }

    pub async fn drop_last_values(&self, list: &[Subscription<'_>]) -> Result<u64, Error> {
        let (mut total, mut next) = (0u64, Some(Vec::new()));
        while let Some(from) = next {
            let question = Question::Drop { list: owned(list), from };
            let count;
            (count, next) = read_drop_answer(&self.ask(question, self.answer_deadline()).await?)?;
            total = total.saturating_add(count);
        }
        Ok(total)
    }

    pub async fn wait_for_responder(&self, uri: &[u8], timeout: Duration) -> Result<(), Error> {
        let (shared, wait) = (&self.sender.0, ResponderWait::new(uri, timeout)?);
        loop {
            let (question, deadline) = wait.question(shared.session.options.answer_timeout);
            let answer = self.ask(question, deadline).await;
            let has_ended = shared.lock()?.core.has_ended();
            let Some(delay) = wait.judge(answer, has_ended)? else { return Ok(()) };
            sleep(delay).await;
        }
    }

    /// The broker has the shorter of this time-out and the answer time-out.
    pub async fn flush(&self, timeout: Duration) -> Result<(), Error> {
        let deadline = self.answer_deadline().min(Deadline::after(timeout));
        self.ask(Question::Flush, deadline).await.map(drop)
    }

    #[cfg(feature = "stats")]
    pub async fn stats(&self) -> Result<crate::Stats, Error> {
        let answer = self.ask(Question::Stats, self.answer_deadline()).await?;
        serde_json::from_slice(&answer).map_err(|_| Error::BadAnswer)
    }

    /// The first request does this by itself, but a later send could overtake it meanwhile.
    pub async fn subscribe_to_replies(&self, timeout: Duration) -> Result<(), Error> {
        self.subscribe_to_replies_by(Deadline::after(timeout)).await
    }

    async fn subscribe_to_replies_by(&self, deadline: Deadline) -> Result<(), Error> {
        let Some(question) = self.sender.0.lock()?.core.reply_subscription() else { return Ok(()) };
        self.ask(question, deadline).await.map(drop)
    }

    pub(super) fn answer_deadline(&self) -> Deadline {
        Deadline::after(self.sender.0.session.options.answer_timeout)
    }

    pub(super) async fn ask(&self, question: Question, by: Deadline) -> Result<Vec<u8>, Error> {
        let wait = Wait(self, self.sender.0.lock()?.core.ask(question));
        wait.outcome(by).await
    }

    /// `hold` makes what ends the wait when it is dropped, also if the send fails or is given up.
    async fn send_request<Id, Held>(
        &self,
        message: &Message<'_>,
        deadline: Deadline,
        begin: impl FnOnce(&mut Core) -> Result<(Id, String), Error>,
        hold: impl FnOnce(Id) -> Held,
    ) -> Result<Held, Error> {
        let shared = &self.sender.0;
        self.subscribe_to_replies_by(deadline).await?;
        let connection = shared.session.connection();
        let (id, replyto) = begin(&mut shared.lock()?.core)?;
        let (held, sent_by) = (hold(id), shared.session.send_deadline().min(deadline));
        match self.send_by(&connection, &message.requesting(&replyto, deadline), sent_by).await {
            Err(Error::Full) if sent_by == deadline => Err(Error::TimedOut),
            outcome => outcome.map(|()| held),
        }
    }

    async fn send_by(
        &self,
        connection: &Connection,
        message: &Message<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        poll_fn(|_| match self.sender.0.send(connection, message, deadline.min(STEP_END.get())) {
            Err(Error::Full) if !deadline.has_passed() => {
                pending_until(deadline.min(Deadline::after(ROOM_INTERVAL)))
            }
            outcome => Poll::Ready(outcome),
        })
        .await
    }
}

pub fn owned(list: &[Subscription<'_>]) -> Vec<OwnedSubscription> {
    list.iter().copied().map(OwnedSubscription::new).collect()
}
