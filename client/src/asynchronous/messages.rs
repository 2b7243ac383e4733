use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use super::client::Client;
use crate::deadline::Deadline;
use crate::logic::{Item, QueueId};
use crate::{Error, OwnedFrame};

/// The messages that one call has asked for: [last values](Client::last_values), or
/// [every reply](Client::request_all) to a request.
#[derive(Debug)]
#[must_use]
pub struct Messages {
    client: Client,
    queue: QueueId,
    /// Where they end. Without one the broker ends them, and has the answer time-out for each.
    deadline: Option<Deadline>,
    left: usize,
}

impl Messages {
    pub(super) fn new(
        client: &Client,
        queue: QueueId,
        deadline: Option<Deadline>,
        left: usize,
    ) -> Self {
        Self { client: client.clone(), queue, deadline, left }
    }

    /// The next one, or `None` after the last. One that cannot be opened is an error in its place.
    /// Any other error is the last item.
    pub async fn receive(&mut self) -> Option<Result<OwnedFrame, Error>> {
        if self.left == 0 {
            return None;
        }
        let patience = match self.deadline {
            Some(deadline) => deadline.left().unwrap_or(Duration::MAX),
            None => self.client.shared().session.options.answer_timeout,
        };
        let item = match tokio::time::timeout(patience, poll_fn(|context| self.poll(context))).await
        {
            Ok(Ok(item)) => return item.inspect(|item| self.left -= usize::from(item.is_ok())),
            Ok(Err(forked)) => Some(Err(forked)),
            Err(_) => self.deadline.is_none().then_some(Err(Error::TimedOut)),
        };
        self.left = 0;
        item
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Item>, Error>> {
        let shared = self.client.shared();
        let next = shared.with_core(|core| {
            // What has arrived by now still counts, and nothing after it.
            if self.deadline.take_if(|deadline| deadline.has_passed()).is_some() {
                let mut bytes_left = shared.session.connection().unread_bytes();
                while bytes_left > 0 {
                    bytes_left =
                        shared.read_arrived(core).map_or(0, |it| bytes_left.saturating_sub(it));
                }
                core.queues.end_call(self.queue);
            }
            shared.poll_next(core, context, self.queue)
        });
        next?.map(Ok)
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        let _ = self.client.shared().with_core(|core| core.queues.close(self.queue));
    }
}
