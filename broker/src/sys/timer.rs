use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::during::During;

/// A descriptor, because Linux 5.10 cannot put a time-out on a wait for completions.
pub struct Timer {
    pub fd: OwnedFd,
    fires_at: Option<Instant>,
}

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            fd: time::timerfd_create(TimerfdClockId::Monotonic, flags).during("timerfd")?,
            fires_at: None,
        })
    }

    /// Firing too early is harmless, so only an earlier deadline costs a system call.
    pub fn fire_by(&mut self, deadline: Option<Instant>, now: Instant) -> io::Result<()> {
        if let Some(deadline) =
            deadline.filter(|&deadline| self.fires_at.is_none_or(|set| deadline < set))
        {
            // Zero would switch the timer off.
            let delay = deadline.saturating_duration_since(now).max(Duration::from_nanos(1));
            let it_value = delay.try_into().map_err(io::Error::other)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            time::timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &once)
                .during("setting the timer")?;
            self.fires_at = Some(deadline);
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        // It may be empty already.
        let _ = rustix::io::read(&self.fd, &mut [0; 8]);
        self.fires_at = None;
    }
}
