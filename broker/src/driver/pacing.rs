//! Whether a turn sleeps, only polls the driver, or looks at nothing but its lanes.

use std::time::{Duration, Instant};

use fims_broker_logic::LaneState;
use fims_lane::Spin;
use rustix::time::{ClockId, clock_gettime};

use super::interface::{Wait, Worker};

/// While lanes are awake, the driver is asked for events only this often, as that is a system call.
const POLL_INTERVAL: Duration = Duration::from_micros(8);

/// On a busy worker, a lane that has been empty for this long goes to sleep by itself.
const LANE_IDLE_MAX: Duration = Duration::from_micros(250);

pub struct Pacing {
    busy_poll: Duration,
    spin: Spin,
    /// The start of the present turn.
    pub now: Instant,
    polled_at: Instant,
    worked_at: Instant,
    is_spinning: bool,
    time_spun: Duration,
    /// Whether the last turn began with bells, and did not ring them.
    has_bells: bool,
}

impl Pacing {
    pub fn new(busy_poll: Duration) -> Self {
        let (now, (spin, is_spinning, time_spun, has_bells)) = (Instant::now(), Default::default());
        Self {
            busy_poll,
            spin,
            now,
            polled_at: now,
            worked_at: now,
            is_spinning,
            time_spun,
            has_bells,
        }
    }

    pub fn lane_idle_max(&self) -> Duration {
        LANE_IDLE_MAX.max(self.busy_poll)
    }

    /// How to ask the driver for events, if at all. `has_work` is for work that no event announces.
    #[inline]
    pub fn next_wait(
        &mut self,
        worker: &mut Worker,
        has_work: bool,
        has_bells: bool,
    ) -> Option<Wait> {
        // Bells are kept for one more look at the lanes, after which they can often go with a sleep.
        let had_bells = std::mem::replace(&mut self.has_bells, has_bells);
        self.is_spinning = !has_work
            && (self.now - self.worked_at < self.busy_poll
                || worker.has_awake_lanes() && self.spin.go_on_without_yielding());
        if !has_work && !self.is_spinning && worker.let_lanes_sleep() == LaneState::Asleep {
            return Some(Wait::Sleep);
        }
        let are_bells_due = has_bells && (had_bells || !has_work);
        if self.is_spinning && !has_bells && self.now - self.worked_at >= self.busy_poll {
            // The process that is to answer may need this core.
            std::thread::yield_now();
        }
        (are_bells_due || !worker.has_awake_lanes() || self.now - self.polled_at >= POLL_INTERVAL)
            .then_some(Wait::Poll)
    }

    /// Gives the start of the turn before.
    #[inline]
    pub fn begin_turn(&mut self, wait: Option<Wait>) -> Instant {
        let before = std::mem::replace(&mut self.now, Instant::now());
        self.has_bells &= wait.is_none();
        self.polled_at = wait.map_or(self.polled_at, |_| self.now);
        before
    }

    #[inline]
    pub fn note_work(&mut self) {
        self.spin.end();
        self.worked_at = self.now;
    }

    #[inline]
    pub fn note_idleness(&mut self, since: Instant) {
        if self.is_spinning {
            self.time_spun += self.now - since;
        }
    }

    /// This thread's processor time, apart from its spinning.
    pub fn busy_time(&self) -> Duration {
        let used: Duration = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        used.saturating_sub(self.time_spun)
    }
}
