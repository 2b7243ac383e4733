use std::time::{Duration, Instant};

/// A time in which the broker did not run.
#[derive(Clone, Copy)]
pub struct Stall {
    pub length: Duration,
    /// What has piled up takes a moment to read, so no deadline comes before this.
    pub respite_until: Instant,
}

impl Stall {
    /// Deadlines keep their order.
    pub fn put_off(self, deadline: Instant) -> Instant {
        (deadline + self.length).max(self.respite_until)
    }
}
