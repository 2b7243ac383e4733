//! What is kept from one attempt to connect to the next.

use std::hash::{BuildHasher, RandomState};

use crate::Error;
use crate::logic::Backoff;

pub struct Retries {
    pub backoff: Backoff,
    last_failure: String,
}

impl Retries {
    pub fn new() -> Self {
        let backoff = Backoff::new(RandomState::new().hash_one(std::process::id()));
        Self { backoff, last_failure: String::new() }
    }

    /// Whether it differs from the last, and so is worth reporting.
    pub fn is_new_failure(&mut self, failure: &Error) -> bool {
        std::mem::replace(&mut self.last_failure, failure.to_string()) != self.last_failure
    }

    pub fn forget_failure(&mut self) {
        self.last_failure.clear();
    }
}
