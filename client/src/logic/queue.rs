//! Messages that have been read and not yet received, with the notices between them.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Poll, Waker};

use fims_wire::Frame;

use super::subscription::OwnedSubscription;
use crate::{Error, OwnedFrame};

/// Several times what a broker holds for a subscriber by default. Reading stops here if it can.
const FULL_BYTES: usize = 32 << 20;

/// Where reading had to go on, the oldest messages give way at this size.
const BYTES_MAX: usize = 2 * FULL_BYTES;

/// What a message costs beyond its bytes, and the most that a notice does.
const MESSAGE_OVERHEAD_BYTES: usize = 128;
const NOTICE_BYTES: usize = 1024;

pub type QueueId = u64;
pub type Item = Result<OwnedFrame, Error>;

/// Which messages a queue takes.
#[derive(Default)]
enum Filter {
    #[default]
    All,
    Matching(Vec<OwnedSubscription>),
    /// Only what one call has asked for, and no notice but the end of the connection.
    OneCall,
    /// Only the notices that no other queue is there to take.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    Notices,
}

#[derive(Default)]
struct Queue {
    filter: Filter,
    items: VecDeque<Item>,
    bytes: usize,
    /// Messages that stood ahead of the first item.
    shed: u64,
    is_ended: bool,
    waker: Option<Waker>,
}

#[derive(Default)]
pub struct Queues {
    last: QueueId,
    open: BTreeMap<QueueId, Queue>,
}

impl Queues {
    /// Without a list the queue takes everything.
    pub fn open(&mut self, list: Option<Vec<OwnedSubscription>>) -> QueueId {
        self.open_with(list.map_or(Filter::All, Filter::Matching))
    }

    /// For the last values or the replies that one call asks for.
    pub fn open_for_call(&mut self) -> QueueId {
        self.open_with(Filter::OneCall)
    }

    /// For the notices of a client that has no subscriber.
    #[cfg(feature = "tokio")]
    pub fn open_for_notices(&mut self) -> QueueId {
        self.open_with(Filter::Notices)
    }

    /// Has a call's queue take nothing more.
    pub fn end_call(&mut self, queue: QueueId) {
        self.open.get_mut(&queue).into_iter().filter(|it| it.is_for_call()).for_each(Queue::end);
    }

    pub fn close(&mut self, queue: QueueId) {
        self.open.remove(&queue);
    }

    /// Gives `None` once the queue has ended and is empty.
    pub fn poll_next(&mut self, queue: QueueId, waker: &Waker) -> Poll<Option<Item>> {
        let Some(queue) = self.open.get_mut(&queue) else { return Poll::Ready(None) };
        if queue.shed > 0 {
            return Poll::Ready(Some(Err(Error::Gap { shed: std::mem::take(&mut queue.shed) })));
        }
        match queue.pop() {
            None if !queue.is_ended => {
                queue.waker = Some(waker.clone());
                Poll::Pending
            }
            item => Poll::Ready(item),
        }
    }

    /// Whether any [`poll_next`](Self::poll_next) would be ready, but for those of calls.
    pub fn is_any_ready(&self) -> bool {
        let mut queues = self.open.values().filter(|queue| !queue.is_for_call());
        queues.any(|queue| !queue.items.is_empty() || queue.is_ended)
    }

    /// The [`charge`] of all that waits in a queue.
    pub fn bytes(&self, queue: QueueId) -> usize {
        self.open.get(&queue).map_or(0, |queue| queue.bytes)
    }

    /// Whether there is no queue to fill, or one that is not full.
    pub fn has_room(&self) -> bool {
        let mut live =
            self.open.values().filter(|it| !it.is_ended && !it.is_for_notices()).peekable();
        live.peek().is_none() || live.any(|queue| queue.bytes < FULL_BYTES)
    }

    pub fn tell_all(&mut self, notice: &Error) {
        let is_subscriber = |it: &Queue| !it.is_ended && !it.is_for_call() && !it.is_for_notices();
        let takes_it = if self.open.values().any(is_subscriber) {
            is_subscriber
        } else {
            Queue::is_for_notices
        };
        let queues = self.open.values_mut().filter(|queue| takes_it(queue));
        queues.for_each(|queue| queue.push(Err(notice.clone())));
    }

    pub(super) fn fail_calls(&mut self, error: &Error) {
        for queue in self.open.values_mut().filter(|queue| queue.is_for_call()) {
            queue.push(Err(error.clone()));
            queue.end();
        }
    }

    pub(super) fn is_for_call(&self, queue: QueueId) -> bool {
        self.open.get(&queue).is_some_and(Queue::is_for_call)
    }

    pub(super) fn deliver_to(&mut self, queue: QueueId, item: Item) {
        if let Some(queue) = self.open.get_mut(&queue) {
            queue.push(item);
        }
    }

    /// Gives the item to every queue that matches this frame.
    pub(super) fn deliver(&mut self, frame: &Frame<'_>, item: Item) {
        self.deliver_where(|entry| entry.matches(frame), item);
    }

    /// Gives the item to every queue that has a subscription which passes the test.
    pub(super) fn deliver_where(&mut self, wants: impl Fn(&OwnedSubscription) -> bool, item: Item) {
        let mut matching = self.open.values_mut().filter(|queue| match &queue.filter {
            Filter::All => true,
            Filter::Matching(list) => list.iter().any(&wants),
            Filter::OneCall | Filter::Notices => false,
        });
        if let Some(first) = matching.next() {
            matching.for_each(|queue| queue.push(item.clone()));
            first.push(item);
        } else if let Err(notice) = item {
            let queues = self.open.values_mut().filter(|queue| queue.is_for_notices());
            queues.for_each(|queue| queue.push(Err(notice.clone())));
        }
    }

    /// Gives a queue that has subscriptions of its own new ones. With none it ends.
    pub(super) fn refilter<'a>(
        &mut self,
        queue: QueueId,
        list: impl Iterator<Item = &'a OwnedSubscription>,
    ) {
        if let Some(queue) = self.open.get_mut(&queue)
            && let Filter::Matching(own) = &mut queue.filter
        {
            *own = list.cloned().collect();
            if own.is_empty() {
                queue.end();
            }
        }
    }

    pub(super) fn end_all(&mut self) {
        self.open.values_mut().for_each(Queue::end);
    }

    fn open_with(&mut self, filter: Filter) -> QueueId {
        self.last += 1;
        self.open.insert(self.last, Queue { filter, ..Queue::default() });
        self.last
    }
}

impl Queue {
    fn is_for_call(&self) -> bool {
        matches!(self.filter, Filter::OneCall)
    }

    fn is_for_notices(&self) -> bool {
        matches!(self.filter, Filter::Notices)
    }

    fn push(&mut self, item: Item) {
        if self.is_ended {
            return;
        }
        self.bytes += charge(&item);
        self.items.push_back(item);
        while self.bytes > BYTES_MAX {
            if self.shed == 0 {
                log::warn!(
                    "over {} MiB of messages are unread; shedding the oldest",
                    BYTES_MAX >> 20
                );
            }
            let shed = if let Some(Err(Error::Gap { shed })) = self.pop() { shed } else { 1 };
            self.shed = self.shed.saturating_add(shed);
        }
        self.wake();
    }

    fn pop(&mut self) -> Option<Item> {
        self.items.pop_front().inspect(|item| self.bytes -= charge(item))
    }

    fn end(&mut self) {
        self.is_ended = true;
        self.wake();
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// What an item counts for against a queue's limits.
pub fn charge(item: &Item) -> usize {
    item.as_ref().map_or(NOTICE_BYTES, |frame| frame.bytes() + MESSAGE_OVERHEAD_BYTES)
}
