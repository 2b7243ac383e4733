//! Outcomes that somebody is waiting for.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use crate::Error;

/// Names one wait. It is never reused, so a late reply matches nothing.
pub type Ticket = u64;

#[derive(Default)]
struct Unfinished {
    waker: Option<Waker>,
    /// Why the last would-be reply was not taken.
    refusal: Option<Error>,
}

#[derive(Default)]
pub struct Waits {
    last: Ticket,
    unfinished: BTreeMap<Ticket, Unfinished>,
    finished: BTreeMap<Ticket, Result<Vec<u8>, Error>>,
}

impl Waits {
    pub fn begin(&mut self) -> Ticket {
        self.last += 1;
        self.unfinished.insert(self.last, Unfinished::default());
        self.last
    }

    #[cfg(feature = "tokio")]
    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn is_unfinished(&self, ticket: Ticket) -> bool {
        self.unfinished.contains_key(&ticket)
    }

    pub fn is_finished(&self, ticket: Ticket) -> bool {
        self.finished.contains_key(&ticket)
    }

    pub fn finish(&mut self, ticket: Ticket, outcome: Result<Vec<u8>, Error>) {
        if let Some(wait) = self.unfinished.remove(&ticket) {
            self.finished.insert(ticket, outcome);
            wait.waker.into_iter().for_each(Waker::wake);
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        while let Some((&ticket, _)) = self.unfinished.first_key_value() {
            self.finish(ticket, Err(error.clone()));
        }
    }

    pub fn note_refusal(&mut self, ticket: Ticket, refusal: Error) {
        self.unfinished.entry(ticket).and_modify(|wait| wait.refusal = Some(refusal));
    }

    pub fn poll(&mut self, ticket: Ticket, waker: &Waker) -> Poll<Result<Vec<u8>, Error>> {
        self.unfinished.entry(ticket).and_modify(|wait| wait.waker = Some(waker.clone()));
        self.finished.remove(&ticket).map_or(Poll::Pending, Poll::Ready)
    }

    /// Gives the refusal, if there was one.
    pub fn abandon(&mut self, ticket: Ticket) -> Option<Error> {
        self.finished.remove(&ticket);
        self.unfinished.remove(&ticket)?.refusal
    }
}
