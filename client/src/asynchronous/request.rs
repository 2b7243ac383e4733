use std::time::Duration;

use super::client::{Client, Wait};
use super::messages::Messages;
use crate::deadline::Deadline;
use crate::logic::Core;
use crate::{Error, Message, OwnedFrame};

/// A request in flight. If it is dropped, its reply is discarded.
#[derive(Debug)]
#[must_use]
pub struct PendingReply(Wait);

impl Client {
    /// Sends the message with a replyto of its own and awaits the first reply, as
    /// [`Sender::request`](crate::Sender::request) does. Any number can be in flight.
    pub async fn request(
        &self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<OwnedFrame, Error> {
        self.start_request(message, timeout).await?.wait().await
    }

    /// Returns when a [request](Self::request) has been sent, so that what follows keeps its order
    /// without waiting for the reply. The time-out counts from now.
    pub async fn start_request(
        &self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<PendingReply, Error> {
        let deadline = Deadline::after(timeout);
        let pending = |wait_id| PendingReply(Wait { client: self.clone(), wait_id, deadline });
        self.send_request(message, deadline, Core::begin_request, pending).await
    }

    /// Sends a request and gives every reply, as
    /// [`Sender::request_all`](crate::Sender::request_all) does.
    pub async fn request_all(
        &self,
        message: &Message<'_>,
        timeout: Duration,
        count: Option<usize>,
    ) -> Result<Messages, Error> {
        let deadline = Deadline::after(timeout);
        let replies =
            |queue| Messages::new(self, queue, Some(deadline), count.unwrap_or(usize::MAX));
        self.send_request(message, deadline, Core::begin_request_to_all, replies).await
    }

    /// `hold` makes what ends the wait when it is dropped, also if the send fails or is given up.
    async fn send_request<Id, Held>(
        &self,
        message: &Message<'_>,
        deadline: Deadline,
        begin: impl FnOnce(&mut Core) -> Result<(Id, String), Error>,
        hold: impl FnOnce(Id) -> Held,
    ) -> Result<Held, Error> {
        let (shared, timeout) = (self.shared(), deadline.left().unwrap_or(Duration::MAX));
        let subscription = shared.lock()?.reply_subscription();
        let send = async {
            if let Some(question) = subscription {
                self.ask_within(question, deadline).await?;
            }
            let connection = shared.session.connection();
            let (id, replyto) = shared.with_core(begin)??;
            let pending = hold(id);
            self.send_on(&connection, &message.requesting(&replyto, deadline))
                .await
                .map(|()| pending)
        };
        tokio::time::timeout(timeout, send).await.map_err(|_| Error::TimedOut)?
    }
}

impl PendingReply {
    /// Awaits the reply, until the request's time-out.
    pub async fn wait(self) -> Result<OwnedFrame, Error> {
        self.0.outcome().await.map(OwnedFrame::from_bytes)
    }
}
