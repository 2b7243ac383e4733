use std::task::Poll;

use super::sender::Sender;
use super::{Purpose, State};
use crate::deadline::Deadline;
use crate::logic::QueueId;
use crate::{Error, OwnedFrame};

/// The messages that one call has asked for: [last values](Sender::last_values), or
/// [every reply](Sender::request_all) to a request. They come as they arrive.
///
/// One that cannot be opened is an error in its place. Any other error is the last item.
#[derive(Debug)]
#[must_use]
pub struct Messages {
    sender: Sender,
    queue: QueueId,
    /// Where they end. Without one the broker ends them, and has the answer time-out for each.
    deadline: Option<Deadline>,
    left: usize,
}

impl Messages {
    pub(super) fn new(
        sender: &Sender,
        queue: QueueId,
        deadline: Option<Deadline>,
        left: usize,
    ) -> Self {
        Self { sender: sender.clone(), queue, deadline, left }
    }
}

impl Iterator for Messages {
    type Item = Result<OwnedFrame, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let (shared, queue) = (&self.sender.0, self.queue);
        if self.left == 0 {
            return None;
        }
        if let Some(passed) = self.deadline.take_if(|deadline| deadline.has_passed()) {
            // What has arrived by now still counts, and nothing after it.
            let _ = shared.wait(Purpose::Other, passed, |state| !state.core.is_connected());
            shared.lock().into_iter().for_each(|mut state| state.core.queues.end_call(queue));
        }
        let answer_by = || Deadline::after(shared.session.options.answer_timeout);
        let mut next = Poll::Pending;
        let is_ready = |state: &mut State| {
            next = shared.next_item(state, queue);
            next.is_ready()
        };
        match (shared.wait(Purpose::Other, self.deadline.unwrap_or_else(answer_by), is_ready), next)
        {
            (_, Poll::Ready(item)) => item.inspect(|item| self.left -= usize::from(item.is_ok())),
            (waited, Poll::Pending) => {
                self.left = 0;
                let is_end =
                    |error: &Error| self.deadline.is_some() && matches!(error, Error::TimedOut);
                waited.err().filter(|error| !is_end(error)).map(Err)
            }
        }
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        self.sender.0.close_queue(self.queue);
    }
}
