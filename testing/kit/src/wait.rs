use std::time::{Duration, Instant};

/// Only a failing test waits this long. It allows for an emulated machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls for a state that gives no event. `what` completes "gave up waiting until".
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// [`eventually`], for a state that has no value.
#[track_caller]
pub fn until(what: &str, mut is_reached: impl FnMut() -> bool) {
    eventually(what, || is_reached().then_some(()));
}
