//! Outcomes that somebody is waiting for.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use crate::Error;

/// Names one wait. It is never reused, so a late reply matches nothing.
pub type WaitId = u64;

#[derive(Default)]
pub struct Waits {
    last: WaitId,
    /// With why the last would-be reply was not taken.
    unfinished: BTreeMap<WaitId, Option<Error>>,
    wakers: BTreeMap<WaitId, Waker>,
    finished: BTreeMap<WaitId, Result<Vec<u8>, Error>>,
}

impl Waits {
    pub fn begin(&mut self) -> WaitId {
        self.last += 1;
        self.unfinished.insert(self.last, None);
        self.last
    }

    #[cfg(feature = "tokio")]
    pub fn has_waker(&self) -> bool {
        !self.wakers.is_empty()
    }

    pub fn is_unfinished(&self, wait_id: WaitId) -> bool {
        self.unfinished.contains_key(&wait_id)
    }

    pub fn is_finished(&self, wait_id: WaitId) -> bool {
        self.finished.contains_key(&wait_id)
    }

    pub fn finish(&mut self, wait_id: WaitId, outcome: Result<Vec<u8>, Error>) {
        if self.unfinished.remove(&wait_id).is_some() {
            self.finished.insert(wait_id, outcome);
            self.wakers.remove(&wait_id).into_iter().for_each(Waker::wake);
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        while let Some((&wait_id, _)) = self.unfinished.first_key_value() {
            self.finish(wait_id, Err(error.clone()));
        }
    }

    pub fn note_refusal(&mut self, wait_id: WaitId, refusal: Error) {
        self.unfinished.entry(wait_id).and_modify(|last| *last = Some(refusal));
    }

    pub fn set_waker(&mut self, wait_id: WaitId, waker: &Waker) {
        self.wakers.insert(wait_id, waker.clone());
    }

    pub fn poll(&mut self, wait_id: WaitId) -> Poll<Result<Vec<u8>, Error>> {
        self.finished.remove(&wait_id).map_or(Poll::Pending, Poll::Ready)
    }

    /// Gives the refusal, if there was one.
    pub fn abandon(&mut self, wait_id: WaitId) -> Option<Error> {
        self.finished.remove(&wait_id);
        self.wakers.remove(&wait_id);
        self.unfinished.remove(&wait_id)?
    }
}
