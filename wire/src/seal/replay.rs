//! Accepting each sealed command once.
//!
//! A sender's name and count tell one command from another, and the guard keeps a bit for each. The
//! counts are kept in runs, so commands may come in any order. What the guard cannot know about is
//! ruled out by the time in the salt: a command from before its start, or from no later than a run
//! that it has forgotten. That time is the floor.
//!
//! Times are kept as the guard's own uptime. So when the host's clock is set, the floor moves with
//! it, and new commands are accepted at once.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use super::salt::{TICKS_PER_SECOND, ticks_in, ticks_now};
use super::{OpenError, Preamble};
use crate::Frame;

/// How far a sender's clock may differ.
const ALLOWANCE_TICKS: i64 = 2 * TICKS_PER_SECOND;

/// The two clocks are read apart and rounded, so a smaller difference is no step of the host's.
const STEP_TICKS_MIN: i64 = TICKS_PER_SECOND / 2;

const COUNTS_PER_RUN: u32 = 1024;

/// At this many, about 5 MB, the older half is forgotten.
const RUNS_MAX: usize = 16_384;

/// Refuses a sealed command that it has accepted before, or that is too old to tell. A command is
/// any method but `pub`.
pub struct ReplayGuard {
    started: Instant,
    /// The host's clock at the start, as that would be read now.
    origin_ticks: i64,
    /// The earliest uptime that a command of a new run may have.
    floor_ticks: i64,
    runs: BTreeMap<(u64, u32), Run>,
}

struct Run {
    accepted: [u64; COUNTS_PER_RUN as usize / 64],
    /// The floor when the run was begun. Nothing of it has been forgotten since.
    floor_ticks: i64,
    latest_ticks: i64,
    has_times: bool,
}

impl ReplayGuard {
    /// A guard that starts now.
    #[expect(clippy::new_without_default, reason = "it matters when one is made")]
    pub fn new() -> Self {
        Self::starting_at(ticks_now())
    }

    /// Judges a frame, as it was sealed. Call it only once an [`Opener`](super::Opener) has opened
    /// that, or a forgery could take a true command's place.
    pub fn admit(&mut self, sealed: &Frame<'_>) -> Result<(), OpenError> {
        if sealed.is_pub() {
            return Ok(());
        }
        let Preamble { salt, count, .. } = Preamble::split_first(sealed.body)?.0;
        let uptime_ticks = ticks_in(self.started.elapsed());
        self.follow_clock(ticks_now(), uptime_ticks);
        self.admit_at(salt.sender(), count, salt.ticks(), uptime_ticks)
    }

    /// The same for a reply to a URI that was drawn after the start. That cannot be older, whatever
    /// its sender's clock says.
    pub fn admit_reply(&mut self, sealed: &Frame<'_>) -> Result<(), OpenError> {
        let Preamble { salt, count, .. } = Preamble::split_first(sealed.body)?.0;
        self.admit_at(salt.sender(), count, None, ticks_in(self.started.elapsed()))
    }

    fn starting_at(origin_ticks: i64) -> Self {
        let (started, runs) = (Instant::now(), BTreeMap::new());
        Self { started, origin_ticks, floor_ticks: -ALLOWANCE_TICKS, runs }
    }

    fn follow_clock(&mut self, clock_ticks: i64, uptime_ticks: i64) {
        let origin_ticks = clock_ticks - uptime_ticks;
        if (origin_ticks - self.origin_ticks).abs() >= STEP_TICKS_MIN {
            self.origin_ticks = origin_ticks;
        }
    }

    fn admit_at(
        &mut self,
        sender: u64,
        count: u32,
        sealed_ticks: Option<i64>,
        uptime_ticks: i64,
    ) -> Result<(), OpenError> {
        let time_ticks = sealed_ticks.map(|ticks| ticks - self.origin_ticks);
        let (key, place) = ((sender, count / COUNTS_PER_RUN), count % COUNTS_PER_RUN);
        let floor_ticks = self.runs.get(&key).map_or(self.floor_ticks, |run| run.floor_ticks);
        if time_ticks.is_some_and(|ticks| ticks < floor_ticks) {
            return Err(OpenError::TooOld);
        }
        let run = self.runs.entry(key).or_insert(Run {
            accepted: [0; _],
            floor_ticks,
            latest_ticks: i64::MIN,
            has_times: false,
        });
        let (word, bit) = (&mut run.accepted[place as usize / 64], 1 << (place % 64));
        if *word & bit != 0 {
            return Err(OpenError::Repeated);
        }
        *word |= bit;
        // A sender whose clock is far ahead must not raise the floor over everyone else.
        let time_ticks = time_ticks.map(|ticks| ticks.min(uptime_ticks + ALLOWANCE_TICKS));
        run.latest_ticks = run.latest_ticks.max(time_ticks.unwrap_or(uptime_ticks));
        run.has_times |= time_ticks.is_some();
        if self.runs.len() >= RUNS_MAX {
            self.forget_older_half();
        }
        Ok(())
    }

    #[cold]
    fn forget_older_half(&mut self) {
        let mut ages: Vec<_> =
            self.runs.iter().map(|(&key, run)| (run.latest_ticks, key)).collect();
        for (latest_ticks, key) in ages.select_nth_unstable(RUNS_MAX / 2).0 {
            if self.runs.remove(key).is_some_and(|run| run.has_times) {
                self.floor_ticks = self.floor_ticks.max(*latest_ticks + 1);
            }
        }
    }
}

impl fmt::Debug for ReplayGuard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ReplayGuard").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::OpenError::{Repeated, TooOld};
    use super::*;

    const START: i64 = 17_000_000_000;
    const HOUR: i64 = 3600 * TICKS_PER_SECOND;

    #[test]
    fn commands_are_accepted_once_in_any_order_with_or_without_a_time() {
        let mut guard = ReplayGuard::starting_at(START);
        for verdict in [Ok(()), Err(Repeated)] {
            for count in [5, 0, u32::MAX, 1023, 1024, 64, 1 << 20, 1] {
                assert_eq!(guard.admit_at(1, count, Some(START), 0), verdict);
                assert_eq!(guard.admit_at(2, count, None, 0), verdict);
            }
        }
    }

    #[test]
    fn a_command_may_be_two_seconds_older_than_the_start() {
        let mut guard = ReplayGuard::starting_at(START);
        assert_eq!(guard.admit_at(1, 1, Some(START - 20), HOUR), Ok(()));
        assert_eq!(guard.admit_at(1, 0, Some(START - 21), HOUR), Err(TooOld));
    }

    #[test]
    fn the_floor_moves_with_a_step_of_the_clock() {
        for step in [-HOUR, HOUR, -START] {
            let mut guard = ReplayGuard::starting_at(START);
            assert_eq!(guard.admit_at(1, 0, Some(START), 0), Ok(()));
            guard.follow_clock(START + step + 50, 50);
            assert!(guard.admit_at(1, 0, Some(START), 50).is_err());
            assert_eq!(guard.admit_at(1, 1, Some(START + step + 50), 50), Ok(()));
            assert_eq!(guard.admit_at(2, 0, Some(START + step + 50), 50), Ok(()));
            assert_eq!(guard.admit_at(3, 0, Some(START + step - 21), 50), Err(TooOld));
        }
    }

    #[test]
    fn what_is_forgotten_is_still_refused_and_no_clock_shuts_the_others_out() {
        let (mut guard, senders) = (ReplayGuard::starting_at(START), 3 * RUNS_MAX as u64);
        let uptime = |sender| sender as i64 / 10;
        for sender in 0..senders {
            let now = uptime(sender);
            assert_eq!(guard.admit_at(sender, 0, Some(START + now), now), Ok(()));
            assert_eq!(guard.admit_at(senders + sender, 0, Some(START + 99 * HOUR), now), Ok(()));
            assert_eq!(guard.admit_at(2 * senders + sender, 0, None, now), Ok(()));
            assert!(guard.runs.len() < RUNS_MAX);
        }
        let now = uptime(senders);
        // A new command of a forgotten sender does not let its old one in again.
        assert_eq!(guard.admit_at(0, 1, Some(START + now), now), Ok(()));
        for sender in 0..senders {
            assert!(guard.admit_at(sender, 0, Some(START + uptime(sender)), now).is_err());
        }
    }
}
