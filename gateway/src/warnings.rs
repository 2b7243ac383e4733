//! Warnings that strangers can cause, and so must not be able to fill the log with.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Warnings {
    last: Mutex<Option<Instant>>,
}

impl Warnings {
    /// Logs one a second at most.
    pub fn warn(&self, line: std::fmt::Arguments<'_>) {
        let mut last = self.last.lock();
        if last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            *last = Some(Instant::now());
            log::warn!("{line}");
        }
    }
}
