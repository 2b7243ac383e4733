//! The host's clock, with the steps that it is set by.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::time::Now;

/// Slewing moves both clocks alike, so only a step can part them by this much.
const STEP_MIN: Duration = Duration::from_millis(50);

pub struct Clock {
    started: Duration,
    /// One moment on the host's clock, and since boot.
    anchor: (SystemTime, Duration),
}

impl Clock {
    pub fn start() -> Self {
        let anchor = read_both();
        Self { started: anchor.1, anchor }
    }

    /// After a step it also gives what the clock would have shown without it.
    pub fn read(&mut self) -> (Now, Option<SystemTime>) {
        let (time, since_boot) = read_both();
        let even = self.anchor.0 + since_boot.saturating_sub(self.anchor.1);
        let elapsed = since_boot.saturating_sub(self.started);
        if time.duration_since(even).unwrap_or_else(|back| back.duration()) < STEP_MIN {
            return (Now { time: even, elapsed }, None);
        }
        self.anchor = (time, since_boot);
        (Now { time, elapsed }, Some(even))
    }
}

/// A pause between the two readings would look like a step.
fn read_both() -> (SystemTime, Duration) {
    let since_boot = || Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    loop {
        let (before, time) = (since_boot(), SystemTime::now());
        if since_boot().saturating_sub(before) < STEP_MIN / 4 {
            return (time, before);
        }
    }
}
