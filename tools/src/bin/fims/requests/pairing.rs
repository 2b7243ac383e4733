//! Which reply belongs to which request.
//!
//! A reply is any `set` to a request's replyto. Our clients use each replyto once, but older programs
//! use one for all their requests, and mostly wait for each reply before they ask again. So a reply
//! goes to the newest request that awaits one there: an older one has more likely been given up.

use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::rc::Rc;
use std::time::Duration;

use fims_client::Frame;
use fims_wire::uri::is_for_replies;
use lru::LruCache;

use crate::selection::normal_uri;
use crate::time::Now;

const REQUESTS_MAX: usize = 65_536;

/// A request is remembered for this long after its time-out, for late and further replies.
const LATE_MAX: Duration = Duration::from_secs(60);

/// Two senders' messages have no order, so a watcher can hear a reply this much before its request.
const EARLY_MAX: Duration = Duration::from_millis(50);
const EARLY_REPLIES_MAX: NonZero<usize> = NonZero::new(4096).unwrap();

pub struct Request {
    pub heard: Now,
    pub method: Vec<u8>,
    pub uri: Vec<u8>,
    pub replyto: Vec<u8>,
    pub sender: Vec<u8>,
}

pub enum Outcome {
    Answered(Reply),
    /// It has been reported as unanswered.
    Late(Reply),
    /// It has been reported as answered, by another responder.
    Further(Reply),
    Unanswered,
    Unknown(&'static str),
}

pub struct Reply {
    pub responder: Vec<u8>,
    pub after: Duration,
    /// Whether other requests awaited a reply at the same replyto.
    pub is_guess: bool,
}

struct Slot {
    request: Rc<Request>,
    /// Requests that are not selected are still paired, so that their replies go to no other.
    is_selected: bool,
    responder: Option<Vec<u8>>,
    /// Who sent a `set` to its replyto just before it, which nothing awaited.
    early_responder: Option<Vec<u8>>,
}

/// The numbers of the requests with one replyto.
#[derive(Default)]
struct Waiting {
    open: VecDeque<u64>,
    newest: u64,
}

/// Requests are numbered as they come.
pub struct Pairing {
    timeout: Duration,
    slots: VecDeque<Slot>,
    /// The numbers of the first slot, of the first that has not had its time, and of the first since a gap.
    first: u64,
    first_young: u64,
    first_since_gap: u64,
    waiting: HashMap<Vec<u8>, Waiting>,
    strays: LruCache<Vec<u8>, (Duration, Vec<u8>)>,
    pub outcomes: VecDeque<(Rc<Request>, Outcome)>,
}

impl Pairing {
    pub fn new(timeout: Duration) -> Self {
        let (slots, waiting, outcomes) = Default::default();
        let strays = LruCache::new(EARLY_REPLIES_MAX);
        let [first, first_young, first_since_gap] = [0; 3];
        Self { timeout, slots, first, first_young, first_since_gap, waiting, strays, outcomes }
    }

    pub fn take(&mut self, now: Now, frame: &Frame<'_>, is_selected: bool) {
        self.pass_time(now);
        if frame.method == b"set" {
            self.take_set(now, normal_uri(frame.uri), frame.process_name);
        }
        if !frame.replyto.is_empty() {
            self.take_request(now, frame, is_selected);
        }
    }

    pub fn take_gap(&mut self) {
        self.first_since_gap = self.next_number();
    }

    pub fn pass_time(&mut self, now: Now) {
        let age = |slot: &Slot| now.elapsed.saturating_sub(slot.request.heard.elapsed);
        while let Some(slot) = self.slots.get((self.first_young - self.first) as usize)
            && age(slot) >= self.timeout
        {
            self.give_up(match self.first_young < self.first_since_gap {
                true => Outcome::Unknown("messages were missed meanwhile"),
                false => Outcome::Unanswered,
            });
        }
        while self.slots.front().is_some_and(|it| age(it) > self.timeout.saturating_add(LATE_MAX)) {
            self.forget_first();
        }
    }

    pub fn end(&mut self) {
        while self.first_young < self.next_number() {
            self.give_up(Outcome::Unknown("it still waited at the end"));
        }
    }

    fn next_number(&self) -> u64 {
        self.first + self.slots.len() as u64
    }

    fn take_request(&mut self, now: Now, frame: &Frame<'_>, is_selected: bool) {
        if self.slots.len() == REQUESTS_MAX {
            if self.first_young == self.first {
                self.give_up(Outcome::Unknown("too many requests came after it"));
            }
            self.forget_first();
        }
        let (number, replyto) = (self.next_number(), normal_uri(frame.replyto));
        let stray = self.strays.pop(&replyto).filter(|(at, _)| now.elapsed - *at <= EARLY_MAX);
        let mut early_responder = stray.map(|(_, responder)| responder);
        // Such a replyto is this request's alone, so no better reply can come.
        let sure_responder = early_responder.take_if(|_| is_for_replies(&replyto));
        let waiting = self.waiting.entry(replyto.clone()).or_default();
        waiting.open.push_back(number);
        waiting.newest = number;
        let [method, uri, sender] = [frame.method, frame.uri, frame.process_name].map(Vec::from);
        let request = Request { heard: now, method, uri, replyto: replyto.clone(), sender }.into();
        self.slots.push_back(Slot { request, is_selected, responder: None, early_responder });
        if let Some(responder) = sure_responder {
            self.take_set(now, replyto, &responder);
        }
    }

    fn take_set(&mut self, now: Now, uri: Vec<u8>, responder: &[u8]) {
        if let Some(waiting) = self.waiting.get_mut(&uri) {
            let open = waiting.open.pop_back();
            let slot = &mut self.slots[(open.unwrap_or(waiting.newest) - self.first) as usize];
            let after = now.elapsed - slot.request.heard.elapsed;
            let reply =
                Reply { responder: responder.into(), after, is_guess: !waiting.open.is_empty() };
            let outcome = match (open, &slot.responder) {
                (Some(_), _) => Some(Outcome::Answered(reply)),
                (None, None) => Some(Outcome::Late(reply)),
                (None, Some(first)) => {
                    (first != responder || is_for_replies(&uri)).then_some(Outcome::Further(reply))
                }
            };
            if let Some(outcome) = outcome {
                slot.responder.get_or_insert_with(|| responder.into());
                return self
                    .outcomes
                    .extend(slot.is_selected.then(|| (slot.request.clone(), outcome)));
            }
        }
        self.strays.put(uri, (now.elapsed, responder.into()));
    }

    /// The oldest request that has not had its time has this outcome, unless it has been answered.
    fn give_up(&mut self, outcome: Outcome) {
        let slot = &mut self.slots[(self.first_young - self.first) as usize];
        self.first_young += 1;
        if slot.responder.is_some() {
            return;
        }
        if let Some(waiting) = self.waiting.get_mut(&slot.request.replyto) {
            waiting.open.pop_front();
        }
        slot.responder = slot.early_responder.take();
        let early = |responder| {
            Outcome::Answered(Reply { responder, after: Duration::ZERO, is_guess: true })
        };
        let outcome = slot.responder.clone().map_or(outcome, early);
        self.outcomes.extend(slot.is_selected.then(|| (slot.request.clone(), outcome)));
    }

    fn forget_first(&mut self) {
        if let Some(Slot { request, .. }) = self.slots.pop_front()
            && self.waiting.get(&request.replyto).is_some_and(|it| it.newest == self.first)
        {
            self.waiting.remove(&request.replyto);
        }
        self.first += 1;
    }
}
