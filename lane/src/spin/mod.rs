//! Looking at an empty ring for a moment before sleeping, where that pays.

mod account;

use std::cell::Cell;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use self::account::Account;

/// How long a thread's scheduling policy is taken to stay as it is.
const POLICY_AGE_MAX: Duration = Duration::from_millis(10);

/// One waiter's adaptive spin.
#[derive(Debug, Default)]
pub struct Spin {
    account: Account,
}

impl Spin {
    /// There is nothing to read. Yields and says to look again, or says to sleep.
    pub fn go_on(&mut self) -> bool {
        let goes_on = self.go_on_without_yielding();
        if goes_on {
            // The process that is to answer may need this core.
            std::thread::yield_now();
        }
        goes_on
    }

    /// The same for a caller that yields by itself.
    pub fn go_on_without_yielding(&mut self) -> bool {
        let now = now();
        self.account.go_on(now, || !is_real_time(now))
    }

    /// What was awaited has come, if there was a wait.
    #[inline]
    pub fn end(&mut self) {
        if self.account.is_waiting() {
            self.account.end(now());
        }
    }

    /// The wait is over, and nothing has come.
    #[inline]
    pub fn give_up(&mut self) {
        if self.account.is_waiting() {
            self.account.give_up(now());
        }
    }
}

/// All processes have the same clock, which an `Instant` does not show.
fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// A real-time thread yields only to its equals, so its spin would starve all others on its core.
#[allow(unsafe_code)]
fn is_real_time(now: Duration) -> bool {
    thread_local!(static KNOWN: Cell<(Duration, bool)> = const { Cell::new((Duration::ZERO, true)) });
    if now >= KNOWN.get().0 {
        // SAFETY: it takes and gives only numbers. musl's wrapper for this call always fails.
        let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } as libc::c_int;
        let is_fair = [libc::SCHED_OTHER, libc::SCHED_BATCH, libc::SCHED_IDLE]
            .contains(&(policy & !libc::SCHED_RESET_ON_FORK));
        KNOWN.set((now + POLICY_AGE_MAX, !is_fair));
    }
    KNOWN.get().1
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn a_thread_that_turns_real_time_is_noticed() {
        assert!(!is_real_time(Duration::ZERO));
        // SAFETY: the call only reads the priority, which is all that the kernel's struct has.
        if unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &1i32) } != 0 {
            assert!(std::env::var_os("CI").is_none(), "CI must be allowed SCHED_FIFO");
            return writeln!(std::io::stderr(), "SKIPPED: SCHED_FIFO is not allowed here").unwrap();
        }
        assert!(is_real_time(POLICY_AGE_MAX));
    }
}
