//! How old a message is, and may get.

use std::time::{Duration, Instant};

use crate::bridge::ledger::Loss;

/// How often an idle loop takes a turn, at the least.
pub const TICK: Duration = Duration::from_millis(250);

/// A loop that has missed this many turns was stopped or starved.
const STALL_TURNS: u32 = 3;

/// The least time for what piled up meanwhile to come.
const CATCHING_UP: Duration = Duration::from_millis(250);

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: u64,
}

/// How long anything but a `pub` may still be passed on.
#[derive(Clone, Copy)]
pub struct Lifetime {
    /// By `stale_after`.
    pub stale_at: Instant,
    /// By its sender's time-out.
    pub expires_at: Option<Instant>,
}

impl Lifetime {
    /// Why it must be dropped at this time, if it must.
    pub fn loss_at(self, now: Instant) -> Option<Loss> {
        match self.expires_at {
            Some(expires_at) if now >= expires_at => Some(Loss::Expired),
            _ => (now > self.stale_at).then_some(Loss::Stale),
        }
    }
}

/// Frames carry no time. What is read just after a stall may have waited through all of it.
pub struct Arrivals {
    /// How often the loop must take a turn, for a stall of `stale_after` to show.
    pub period: Duration,
    last_turn: Instant,
    stall: Option<(Instant, Instant)>,
}

impl Arrivals {
    pub fn new(now: Instant, stale_after: Duration) -> Self {
        Self {
            period: (stale_after / (STALL_TURNS + 1)).clamp(TICK / 10, TICK),
            last_turn: now,
            stall: None,
        }
    }

    /// The time from which to count the age of what this turn reads.
    pub fn turn(&mut self, now: Instant) -> Instant {
        let last_turn = std::mem::replace(&mut self.last_turn, now);
        if now - last_turn > STALL_TURNS * self.period {
            let began = self.stall.map_or(last_turn, |(began, _)| began);
            self.stall = Some((began, now + CATCHING_UP));
        }
        self.stall.map_or(now, |(began, _)| began)
    }

    /// This turn has left nothing to read. Only such a turn can end a stall.
    pub fn note_drained(&mut self) {
        self.stall.take_if(|(_, caught_up)| self.last_turn >= *caught_up);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_follows_a_stall_closely_is_dated_before_it() {
        let start = Instant::now();
        let mut arrivals = Arrivals::new(start, Duration::from_secs(2));
        let dated = [250, 5000, 5100, 9000, 9400, 9500].map(|ms| {
            let dated = arrivals.turn(start + Duration::from_millis(ms));
            arrivals.note_drained();
            (dated - start).as_millis()
        });
        assert_eq!(dated, [250, 250, 250, 250, 250, 9500]);
    }
}
