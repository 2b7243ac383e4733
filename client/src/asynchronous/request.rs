use std::time::Duration;

use super::client::{Client, Wait};
use crate::deadline::Deadline;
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
        let (shared, deadline) = (self.shared(), Deadline::after(timeout));
        let subscription = shared.lock()?.reply_subscription();
        let send = async {
            if let Some(question) = subscription {
                self.ask_within(question, deadline).await?;
            }
            let connection = shared.session.connection();
            let (wait_id, replyto) = shared.with_core(|core| core.begin_request())??;
            let wait = Wait { client: self.clone(), wait_id, deadline };
            self.send_on(&connection, &message.replyto(&replyto)).await.map(|()| PendingReply(wait))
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
