//! Queues of messages, a subscriber's and a call's.

use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use super::Client;
use super::calls::owned;
use crate::blocking::State;
use crate::deadline::Deadline;
use crate::logic::{Edit, Item, Question, QueueId};
use crate::{Error, OwnedFrame, Subscription};

/// The messages of some subscriptions, which threads may share. Dropping it closes it.
#[derive(Debug)]
pub struct Subscriber {
    client: Client,
    queue: QueueId,
}

/// A call's queue, which is closed on drop.
pub struct OwnQueue<'a>(pub &'a Client, pub QueueId);

impl Client {
    /// Adds subscriptions that share one queue, and returns when they are live.
    pub async fn subscribe(&self, list: &[Subscription<'_>]) -> Result<Subscriber, Error> {
        let queue = self.sender.0.lock()?.core.queues.open(Some(&owned(list)));
        let subscriber = Subscriber { client: self.clone(), queue };
        subscriber.resubscribe(list).await.map(|()| subscriber)
    }

    /// One queue for every message and notice, which an empty list does not end. Such a client must
    /// do without [`Features::JOBS`](crate::Features::JOBS).
    pub fn subscriber_to_all(&self) -> Result<Subscriber, Error> {
        let queue = self.sender.0.lock()?.core.queues.open(None);
        Ok(Subscriber { client: self.clone(), queue })
    }

    async fn next_in(&self, queue: QueueId, deadline: Deadline) -> Result<Option<Item>, Error> {
        let look = |state: &mut State| self.sender.0.next_item(state, queue);
        self.until(deadline, look, |core, waker| core.queues.set_waker(queue, waker)).await
    }
}

impl Subscriber {
    /// The next message or notice, or `None` after the last. Calls that wait together must have
    /// the same waker.
    pub async fn receive(
        &self,
        timeout: Duration,
    ) -> Result<Option<Result<OwnedFrame, Error>>, Error> {
        self.client.next_in(self.queue, Deadline::after(timeout)).await
    }

    /// The same if it has been read already, which takes no system call and no wait.
    pub fn try_receive(&self) -> Result<Option<Result<OwnedFrame, Error>>, Error> {
        let shared = &self.client.sender.0;
        let mut state = shared.lock()?;
        let Poll::Ready(next) = shared.next_item(&mut state, self.queue) else { return Ok(None) };
        shared.session.transmit(&mut state.core);
        if shared.is_polled.load(Ordering::Relaxed) {
            shared.announce(&mut state);
        }
        Ok(next)
    }

    /// Replaces its subscriptions.
    pub async fn resubscribe(&self, list: &[Subscription<'_>]) -> Result<(), Error> {
        let question = Question::Edit(Edit::replace(self.queue, owned(list)));
        self.client.ask(question, self.client.answer_deadline()).await.map(drop)
    }

    /// Unsubscribes without waiting for the broker, and ends every receive. The messages that were
    /// waiting go on record as unread, and the notices are given.
    pub fn close(&self) -> Vec<Error> {
        let shared = &self.client.sender.0;
        let Some(mut state) = shared.lock_unless_inherited() else { return Vec::new() };
        let notices = state.core.close_subscriber(self.queue);
        shared.session.transmit(&mut state.core);
        shared.announce(&mut state);
        notices
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.close();
    }
}

impl OwnQueue<'_> {
    /// Without a deadline the broker ends them, and has the answer time-out for each.
    pub async fn collect(self, end: Option<Deadline>, count: usize) -> Result<Vec<Item>, Error> {
        let (Self(client, queue), mut items, mut left) = (&self, Vec::new(), count);
        while left > 0 {
            // What has been read by then still counts, and nothing after it.
            if end.is_some_and(Deadline::has_passed) {
                client.read_until(|| false);
                client.sender.0.lock()?.core.queues.end_call(*queue);
            }
            match client.next_in(*queue, end.unwrap_or_else(|| client.answer_deadline())).await {
                Ok(Some(
                    item @ (Ok(_) | Err(Error::BadSeal { .. } | Error::BadLegacyBody { .. })),
                )) => {
                    left -= usize::from(item.is_ok());
                    items.push(item);
                }
                Ok(None) => break,
                Err(Error::TimedOut) if end.is_some() => break,
                Ok(Some(Err(error))) | Err(error) => return Err(error),
            }
        }
        Ok(items)
    }
}

impl Drop for OwnQueue<'_> {
    fn drop(&mut self) {
        self.0.sender.0.close_queue(self.1);
    }
}
