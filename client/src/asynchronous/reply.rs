use std::future::poll_fn;
use std::time::Duration;

use super::Client;
use crate::line::Deadline;
use crate::logic::Ticket;
use crate::{Error, OwnedFrame};

/// A request in flight. If it is dropped, its reply is discarded.
#[derive(Debug)]
#[must_use]
pub struct PendingReply(pub(super) Awaited);

/// A wait that is given up on drop.
#[derive(Debug)]
pub struct Awaited {
    pub client: Client,
    pub ticket: Ticket,
    pub deadline: Deadline,
}

impl PendingReply {
    /// Awaits the reply, until the request's time-out.
    pub async fn wait(self) -> Result<OwnedFrame, Error> {
        self.0.outcome().await.map(OwnedFrame::from_bytes)
    }
}

impl Awaited {
    pub async fn outcome(self) -> Result<Vec<u8>, Error> {
        let (shared, ticket) = (self.client.shared(), self.ticket);
        let outcome = poll_fn(|context| shared.core.lock().poll_outcome(ticket, context.waker()));
        let outcome =
            tokio::time::timeout(self.deadline.left().unwrap_or(Duration::MAX), outcome).await;
        outcome.unwrap_or_else(|_| Err(shared.with_core(|core| core.abandon(ticket))))
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.client.shared().with_core(|core| core.abandon(self.ticket));
    }
}
