//! A stall of the broker's own is not blamed on clients.
//!
//! The process can be stopped, or a worker kept off its CPU, while clients do all that is asked of
//! them. So while any client has a deadline, the worker wakes at short intervals. A longer silence
//! was a stall, and every such deadline is put off by it.

use std::time::{Duration, Instant};

use super::Worker;
use crate::types::{Stall, Transport};

const WAKE_INTERVAL_MAX: Duration = Duration::from_millis(250);

/// How late a wake-up can be on a host that is merely busy.
const LATENESS_MAX: Duration = Duration::from_millis(50);

impl<T: Transport> Worker<T> {
    /// The first deadline that a client must meet, or else the time to look for a stall.
    pub(super) fn clients_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.handshakes.deadline(),
            self.holds.deadline(),
            self.admission.deadline(),
            self.stop_by,
        ];
        let first = deadlines.into_iter().flatten().min()?;
        Some(first.min(self.now() + self.wake_interval()))
    }

    /// Called before the time is set.
    pub(super) fn allow_for_stall(&mut self, now: Instant) {
        let Some(wake_by) = self.clients_deadline() else { return };
        if now <= wake_by.max(self.now()) + LATENESS_MAX.min(self.wake_interval()) {
            return;
        }
        let stall = Stall { length: now - self.now(), respite_until: now + self.wake_interval() };
        self.handshakes.put_off(stall, &mut self.sessions);
        self.holds.put_off(stall, &mut self.sessions);
        self.admission.put_off(stall);
        self.stop_by = self.stop_by.map(|stop_by| stall.put_off(stop_by));
    }

    fn wake_interval(&self) -> Duration {
        let interval = self.bus.settings.handshake_timeout / 4;
        interval.clamp(Duration::from_millis(10), WAKE_INTERVAL_MAX)
    }
}
