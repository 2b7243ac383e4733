//! A client's queues, and which of them get each message and notice.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Instant;

use super::ledger::{Fate, Ledger};
use super::queue::{Entry, Next, Queue};
use super::subscription::OwnedSubscription;
use crate::Error;

pub type QueueId = u64;

/// Which messages a queue takes.
enum Filter {
    All,
    Matching {
        list: Vec<OwnedSubscription>,
        /// Whether the broker has answered the list.
        is_live: bool,
    },
    /// Only what one call has asked for, and no notice but the end of the connection.
    OneCall,
    /// Only the notices that no other queue is there to take.
    Notices,
}

struct Receiver {
    filter: Filter,
    queue: Queue,
}

#[derive(Default)]
pub struct Queues {
    pub ledger: Ledger,
    last: QueueId,
    open: BTreeMap<QueueId, Receiver>,
    /// Kept between messages, to spare an allocation.
    chosen: Vec<QueueId>,
    /// A loss of sent messages that has been queued for a waiting receiver, and not yet taken.
    pub untaken_loss: Option<Error>,
}

impl Queues {
    /// Without a list the queue takes everything.
    pub fn open(&mut self, list: Option<&[OwnedSubscription]>) -> QueueId {
        self.open_with(list.map_or(Filter::All, |list| {
            // Until the answer, what comes for another subscriber could be older than a last value.
            let list = list.iter().filter(|entry| !entry.wants_last_values).cloned().collect();
            Filter::Matching { list, is_live: false }
        }))
    }

    /// For the last values or the replies that one call asks for.
    pub fn open_for_call(&mut self) -> QueueId {
        self.open_with(Filter::OneCall)
    }

    /// For the notices of a client that has no subscriber.
    pub fn open_for_notices(&mut self) -> QueueId {
        self.open_with(Filter::Notices)
    }

    /// Has a call's queue take nothing more.
    pub fn end_call(&mut self, queue: QueueId) {
        if let Some(call) = self.open.get_mut(&queue).filter(|it| it.is_for_call()) {
            call.queue.end();
        }
    }

    pub(super) fn is_open(&self, queue: QueueId) -> bool {
        self.open.contains_key(&queue)
    }

    /// Its messages go on record as discarded. Gives the notices that it held.
    pub fn close(&mut self, queue: QueueId) -> Vec<Error> {
        self.open.remove(&queue).map_or_else(Vec::new, |it| it.queue.discard(&mut self.ledger))
    }

    /// The clock is read only for a message that can expire.
    pub fn next(&mut self, queue: QueueId, now: impl Fn() -> Instant, can_read_on: bool) -> Next {
        let Some(Receiver { queue, .. }) = self.open.get_mut(&queue) else { return Next::Ended };
        let next = queue.next(&mut self.ledger, now, can_read_on);
        queue.is_awaited = matches!(next, Next::Empty);
        if let Next::Item(Err(Error::Lost { .. })) = next {
            self.untaken_loss = None;
        }
        next
    }

    /// It is woken once, when the queue changes.
    pub fn set_waker(&mut self, queue: QueueId, waker: &Waker) {
        self.open.entry(queue).and_modify(|it| it.queue.waker = Some(waker.clone()));
    }

    /// The receiver of this queue has a packet of this many messages in its own buffer.
    pub fn lend(&mut self, queue: QueueId, messages: usize) {
        self.open.entry(queue).and_modify(|it| it.queue.is_awaited = false);
        self.ledger.lend(messages);
    }

    /// Whether the receiver of this queue has something to receive, or has come to the end.
    pub fn is_ready(&self, queue: QueueId) -> bool {
        self.open.get(&queue).is_some_and(|it| it.queue.is_ready() || self.ledger.has_loan())
    }

    /// The [`charge`](super::charge) of all that waits in a queue.
    pub fn bytes(&self, queue: QueueId) -> usize {
        self.open.get(&queue).map_or(0, |it| it.queue.bytes)
    }

    /// Whether this queue is not full, or is not there to be filled.
    pub fn has_room(&self, queue: QueueId) -> bool {
        self.open.get(&queue).is_none_or(|it| it.queue.has_room() || it.queue.is_ended)
    }

    /// Whether reading could bring this queue anything. While there is a subscriber, that gets the
    /// notices.
    pub fn is_served_by_reading(&self, queue: QueueId) -> bool {
        self.open.get(&queue).is_some_and(|it| !it.is_for_notices() || !self.has_subscriber())
    }

    /// How many of the queues that reading serves have a waker.
    #[cfg(feature = "tokio")]
    pub fn wakers(&self) -> usize {
        let waiting = self.open.iter().filter(|(_, it)| it.queue.waker.is_some());
        waiting.filter(|&(&queue, _)| self.is_served_by_reading(queue)).count()
    }

    #[cfg(feature = "tokio")]
    pub fn wake_all(&mut self) {
        self.open.values_mut().for_each(|it| it.queue.wake());
    }

    /// Says whether a receiver was waiting that gets it.
    pub fn tell_all(&mut self, notice: &Error) -> bool {
        let takes_it =
            if self.has_subscriber() { Receiver::is_subscriber } else { Receiver::is_for_notices };
        self.tell(notice, takes_it)
    }

    pub(super) fn fail_calls(&mut self, error: &Error) {
        self.tell(error, Receiver::is_for_call);
        self.open.values_mut().filter(|it| it.is_for_call()).for_each(|it| it.queue.end());
    }

    pub(super) fn is_for_call(&self, queue: QueueId) -> bool {
        self.open.get(&queue).is_some_and(Receiver::is_for_call)
    }

    pub(super) fn deliver_to(&mut self, queue: QueueId, entry: Entry) {
        self.chosen.extend(self.open.get(&queue).filter(|it| !it.queue.is_ended).map(|_| queue));
        self.deliver_to_chosen(entry);
    }

    /// Gives it to every queue that has a subscription which passes the test.
    pub(super) fn deliver(&mut self, wants: impl Fn(&OwnedSubscription) -> bool, entry: Entry) {
        self.choose(wants);
        self.deliver_or_tell(entry);
    }

    /// The same, but of the queues in one group only one gets it, and none if another member has.
    pub(super) fn deliver_job(
        &mut self,
        wants: impl Fn(&OwnedSubscription) -> bool,
        other_members_groups: &[Box<[u8]>],
        entry: Entry,
    ) {
        self.choose(|it| it.group().is_none() && wants(it));
        let mut members = Vec::new();
        for (&id, Receiver { filter, queue }) in &self.open {
            if let (Filter::Matching { list, is_live }, false) = (filter, queue.is_ended) {
                let groups = list.iter().filter_map(|it| it.group().filter(|_| wants(it)));
                let own = groups.filter(|&it| other_members_groups.iter().all(|to| **to != *it));
                members.extend(own.map(|it| (!is_live, it, queue.bytes, !queue.is_awaited, id)));
            }
        }
        members.sort_unstable();
        members.dedup_by_key(|&mut (_, group, ..)| group);
        for (is_joining, .., id) in members {
            // The broker may not know of this member yet, and then wrote the message for another.
            if (!is_joining || self.chosen.is_empty()) && !self.chosen.contains(&id) {
                self.chosen.push(id);
            }
        }
        self.deliver_or_tell(entry);
    }

    /// Gives a queue that has subscriptions of its own new ones. With none it ends.
    pub(super) fn refilter<'a>(
        &mut self,
        queue: QueueId,
        new: impl Iterator<Item = &'a OwnedSubscription>,
    ) {
        if let Some(Receiver { filter: Filter::Matching { list, is_live }, queue }) =
            self.open.get_mut(&queue)
        {
            (*list, *is_live) = (new.cloned().collect(), true);
            if list.is_empty() {
                queue.end();
            }
        }
    }

    pub(super) fn end_all(&mut self) {
        self.open.values_mut().for_each(|it| it.queue.end());
    }

    fn has_subscriber(&self) -> bool {
        self.open.values().any(Receiver::is_subscriber)
    }

    fn tell(&mut self, notice: &Error, takes_it: fn(&Receiver) -> bool) -> bool {
        let mut is_awaited = false;
        for it in self.open.values_mut().filter(|it| takes_it(it) && !it.queue.is_ended) {
            it.queue.push(Err(notice.clone()).into(), &mut self.ledger);
            is_awaited |= it.queue.is_awaited;
        }
        is_awaited
    }

    fn choose(&mut self, wants: impl Fn(&OwnedSubscription) -> bool) {
        let matching = self.open.iter().filter(|(_, it)| match &it.filter {
            _ if it.queue.is_ended => false,
            Filter::All => true,
            Filter::Matching { list, .. } => list.iter().any(&wants),
            Filter::OneCall | Filter::Notices => false,
        });
        self.chosen.extend(matching.map(|(&id, _)| id));
    }

    fn deliver_or_tell(&mut self, entry: Entry) {
        if let (Err(notice), []) = (&entry.item, &self.chosen[..]) {
            self.tell(notice, Receiver::is_for_notices);
        }
        self.deliver_to_chosen(entry);
    }

    fn deliver_to_chosen(&mut self, entry: Entry) {
        let copies = self.chosen.len();
        match entry.number {
            Some(_) if copies == 0 => self.ledger.count(Fate::Discarded, 1),
            Some(number) => self.ledger.hold(number, copies),
            None => {}
        }
        for (id, entry) in self.chosen.drain(..).zip(std::iter::repeat_n(entry, copies)) {
            self.open.entry(id).and_modify(|it| it.queue.push(entry, &mut self.ledger));
        }
    }

    fn open_with(&mut self, filter: Filter) -> QueueId {
        self.last += 1;
        self.open.insert(self.last, Receiver { filter, queue: Queue::default() });
        self.last
    }
}

impl Receiver {
    fn is_for_call(&self) -> bool {
        matches!(self.filter, Filter::OneCall)
    }

    fn is_for_notices(&self) -> bool {
        matches!(self.filter, Filter::Notices)
    }

    fn is_subscriber(&self) -> bool {
        !self.queue.is_ended && !self.is_for_call() && !self.is_for_notices()
    }
}
