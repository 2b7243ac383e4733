//! All that a flow decides, with no I/O and no clock.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use fims_wire::envelope::{self, Form};

use super::random::Random;
use super::{Delivery, Error, Header, Outgoing, Response, Seq, Status, Trace};

/// Sequence numbers are followed for this many of the latest streams.
const STREAMS_MAX: usize = 16;

/// A peer that keeps calling and reads nothing waits for the further ones until their time is up.
const UNANSWERED_MAX: usize = 4096;

/// What a place in the queue costs beyond its buffer.
const ITEM_OVERHEAD_BYTES: usize = 512;

/// What a flow may hold. Start from [`Limits::default`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Calls that wait for their responses; 1,024 by default.
    pub calls: usize,
    /// What waits to be received; 16 MiB by default. At this size the flow stops reading. While a
    /// response is awaited it reads on instead, and sheds the oldest messages at twice the size.
    pub queue_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { calls: 1024, queue_bytes: 16 << 20 }
    }
}

/// What a message is for.
pub enum Role {
    OneWay,
    Call(u128),
    /// With its request's trace.
    Response(Response, Option<Trace>),
}

/// A buffer that a transport has received.
pub struct Arrival {
    pub buffer: Bytes,
    pub deadline: Option<Instant>,
}

/// An item that waits to be received.
struct Queued {
    item: Item,
    charge: usize,
    deadline: Option<Instant>,
}

pub enum Item {
    Raw([u8; 4], Bytes),
    Message(Delivery),
    Notice(Error),
}

enum Call {
    /// With its sequence number, once it has been sent.
    Waiting(Option<Waker>, u64),
    Finished(Result<Delivery, Error>),
}

pub struct Core {
    limits: Limits,
    random: Random,
    stream: u32,
    next_number: u64,
    /// A peer that starts afresh has missed nothing below this number.
    settled: u64,
    /// The number that is due in each stream, the latest stream first.
    due: VecDeque<(u32, u64)>,
    calls: BTreeMap<u128, Call>,
    /// The peer's calls whose responders were dropped, and which have yet to be failed.
    unanswered: VecDeque<(u128, Option<Trace>)>,
    queue: VecDeque<Queued>,
    queue_bytes: usize,
    /// Items that stood ahead of the first in the queue.
    shed: u64,
    is_closed: bool,
}

impl Core {
    pub fn new(limits: Limits) -> Self {
        let mut random = Random::new();
        Self {
            limits,
            stream: random.next() as u32,
            random,
            next_number: 0,
            settled: 0,
            due: VecDeque::new(),
            calls: BTreeMap::new(),
            unanswered: VecDeque::new(),
            queue: VecDeque::new(),
            queue_bytes: 0,
            shed: 0,
            is_closed: false,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn wants_input(&self) -> bool {
        self.queue_bytes <= self.limits.queue_bytes || !self.calls.is_empty()
    }

    /// Gives the new call's key.
    pub fn begin_call(&mut self) -> Result<u128, Error> {
        if self.calls.len() >= self.limits.calls {
            return Err(Error::TooManyCalls);
        }
        let key = self.random.next();
        self.calls.insert(key, Call::Waiting(None, 0));
        Ok(key)
    }

    /// The outcome is given once, and that ends the call.
    pub fn poll_call(&mut self, key: u128, waker: &Waker) -> Poll<Result<Delivery, Error>> {
        if let Some(Call::Waiting(waiting, _)) = self.calls.get_mut(&key) {
            *waiting = Some(waker.clone());
            return Poll::Pending;
        }
        match self.calls.remove(&key) {
            Some(Call::Finished(outcome)) => Poll::Ready(outcome),
            _ => Poll::Ready(Err(Error::Closed)),
        }
    }

    pub fn abandon_call(&mut self, key: u128) {
        self.calls.remove(&key);
    }

    pub fn note_unanswered(&mut self, key: u128, trace: Option<Trace>) {
        if !self.is_closed && self.unanswered.len() < UNANSWERED_MAX {
            self.unanswered.push_back((key, trace));
        }
    }

    /// The next response that fails such a call.
    pub fn next_unanswered(&mut self) -> Option<Role> {
        let (key, trace) = self.unanswered.pop_front()?;
        let reason = "the callee dropped the call without responding".into();
        Some(Role::Response(Response { key, status: Status::Failed, reason }, trace))
    }

    /// Fills in the header and finishes the buffer, which must be the next to be sent.
    pub fn finish(
        &mut self,
        outgoing: Outgoing<'_, '_>,
        role: Role,
        [queued_ns, sent_ns]: [u64; 2],
        bytes_max: usize,
    ) -> Result<Bytes, Error> {
        let seq = Some(Seq { stream: self.stream, number: self.next_number, queued_ns, sent_ns });
        let mut header =
            Header { seq, trace: outgoing.trace, settled: self.settled, ..Header::default() };
        match role {
            Role::OneWay => {}
            Role::Call(key) => {
                header.response_requested = Some(key);
                if let Some(Call::Waiting(_, number)) = self.calls.get_mut(&key) {
                    *number = self.next_number;
                }
            }
            Role::Response(response, of_request) => {
                header.response = Some(response);
                let continued = || Some(of_request?.child((self.random.next() as u64).max(1)));
                header.trace = header.trace.or_else(continued);
            }
        }
        let buffer = outgoing.finish(&header);
        if buffer.len() > bytes_max {
            return Err(Error::TooLarge { bytes: buffer.len(), bytes_max });
        }
        self.settled += u64::from(header.response.is_some() && self.settled == self.next_number);
        self.next_number += 1;
        Ok(buffer)
    }

    /// Takes what the transport gave: it completes a call, or is queued.
    pub fn take(&mut self, arrival: Result<Arrival, Error>) {
        let outcome = arrival.and_then(|arrival| self.take_buffer(arrival));
        if let Err(notice) = outcome {
            if let Error::Unreachable = notice {
                self.fail_calls(&notice);
            }
            self.enqueue(Item::Notice(notice), 0, None);
        }
    }

    pub fn has_items(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn next_item(&mut self, now: impl Fn() -> Instant) -> Option<Item> {
        if self.shed > 0 {
            return Some(Item::Notice(Error::Overflow { shed: std::mem::take(&mut self.shed) }));
        }
        let mut count = 0;
        while self.queue.front().and_then(|first| first.deadline).is_some_and(|it| it <= now()) {
            self.dequeue();
            count += 1;
        }
        if count > 0 { Some(Item::Notice(Error::Expired { count })) } else { self.dequeue() }
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.fail_calls(&Error::Closed);
    }

    fn take_buffer(&mut self, Arrival { buffer, deadline }: Arrival) -> Result<(), Error> {
        let bytes = buffer.len();
        let (header, message) = match envelope::read(&buffer)? {
            Form::Raw(identifier) => {
                self.enqueue(Item::Raw(identifier, buffer), bytes, deadline);
                return Ok(());
            }
            Form::Message(header, message) => (header, buffer.slice_ref(message)),
        };
        header.seq.map(|seq| self.follow(seq, header.settled)).transpose()?;
        let delivery = Delivery { header, message };
        match &delivery.header.response {
            None => self.enqueue(Item::Message(delivery), bytes, deadline),
            Some(Response { key, status: Status::Ok, .. }) => self.finish_call(*key, Ok(delivery)),
            Some(Response { key, status, reason }) => {
                self.finish_call(
                    *key,
                    Err(Error::Failed { status: *status, reason: reason.clone() }),
                );
            }
        }
        Ok(())
    }

    fn follow(&mut self, Seq { stream, number, .. }: Seq, settled: u64) -> Result<(), Error> {
        if self.due.front().is_none_or(|&(latest, _)| latest != stream) {
            let place = self.due.iter().position(|&(known, _)| known == stream);
            let known = place.and_then(|place| self.due.remove(place));
            let entry = known.unwrap_or((stream, settled.min(number)));
            self.due.truncate(STREAMS_MAX - 1);
            self.due.push_front(entry);
        }
        let missed = number.checked_sub(self.due[0].1).ok_or(Error::Repeat { number })?;
        self.due[0].1 = number.saturating_add(1);
        if missed > 0 {
            self.enqueue(Item::Notice(Error::Gap { missed }), 0, None);
        }
        Ok(())
    }

    /// A response that nobody waits for is late, or forged.
    fn finish_call(&mut self, key: u128, outcome: Result<Delivery, Error>) {
        if let Some(call @ &mut Call::Waiting(_, number)) = self.calls.get_mut(&key) {
            // Whoever responded has had all that came before, or has been told of the gap.
            self.settled = self.settled.max(number + 1);
            call.finish(outcome);
        }
    }

    fn fail_calls(&mut self, error: &Error) {
        self.calls.values_mut().for_each(|call| call.finish(Err(error.clone())));
    }

    fn enqueue(&mut self, item: Item, bytes: usize, deadline: Option<Instant>) {
        let charge = bytes + ITEM_OVERHEAD_BYTES;
        self.queue_bytes += charge;
        self.queue.push_back(Queued { item, charge, deadline });
        while !self.calls.is_empty()
            && self.queue.len() > 1
            && self.queue_bytes / 2 > self.limits.queue_bytes
        {
            self.dequeue();
            self.shed += 1;
        }
    }

    fn dequeue(&mut self) -> Option<Item> {
        let Queued { item, charge, .. } = self.queue.pop_front()?;
        self.queue_bytes -= charge;
        Some(item)
    }
}

impl Call {
    fn finish(&mut self, outcome: Result<Delivery, Error>) {
        if let Self::Waiting(waker, _) = self {
            let waker = waker.take();
            *self = Self::Finished(outcome);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}
