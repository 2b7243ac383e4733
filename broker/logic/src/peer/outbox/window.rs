//! How much may lie unread in a transport that the age limits cannot reach into: a little, and what
//! its reader has shown that it gets through in a fraction of the limit.

use std::time::{Duration, Instant};

use crate::types::{Settings, Transport};

/// In the transport's own measure, in which a socket takes about 40 small messages.
const BYTES_MIN: u64 = 32 * 1024;

/// What was read in the last one or two periods counts.
const PERIODS_PER_LIMIT: u32 = 4;
const PERIOD_MAX: Duration = Duration::from_secs(1);

/// A reader that has taken nothing for this long is asked less often.
const SILENCE_MAX: Duration = Duration::from_millis(100);

pub struct Window {
    /// The charge of all that may have been written before the transport is asked again.
    end: u64,
    /// That of all that had been read at the start of the last period, of this one, and lately.
    read: [u64; 3],
    read_at: Instant,
    period_began_at: Instant,
}

impl Window {
    pub fn new(charge: u64, now: Instant) -> Self {
        Self { end: charge, read: [charge; 3], read_at: now, period_began_at: now }
    }

    /// How much more may be written. `charge` is that of all that has been.
    pub fn room(
        &mut self,
        charge: u64,
        transport: &impl Transport,
        settings: &Settings,
        now: Instant,
    ) -> u64 {
        let limit = settings.pub_age_max.into_iter().chain(settings.command_age_max).min();
        let period = limit.map_or(PERIOD_MAX, |limit| PERIOD_MAX.min(limit / PERIODS_PER_LIMIT));
        let elapsed = now.saturating_duration_since(self.period_began_at);
        if charge >= self.end || elapsed >= period {
            let unread = transport.unread_bytes() as u64;
            let [before, begun, last] = self.read;
            let read = charge.saturating_sub(unread).max(last);
            if read > last {
                self.read_at = now;
            }
            self.read = match elapsed {
                _ if elapsed < period => [before, begun, read],
                _ if elapsed < 2 * period => [begun, read, read],
                _ => [read; 3],
            };
            if elapsed >= period {
                self.period_began_at = now;
            }
            self.end = charge + (BYTES_MIN + read - self.read[0]).saturating_sub(unread);
        }
        self.end - charge
    }

    pub fn has_reader_stopped(&self, now: Instant) -> bool {
        now >= self.read_at + SILENCE_MAX
    }
}
