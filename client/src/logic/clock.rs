//! The broker's clock, on which deadlines travel.

use std::time::{Duration, Instant};

use fims_wire::extension::Moment;

/// One point in time, as this process and the broker each name it.
#[derive(Clone, Copy, Debug)]
pub struct BrokerClock {
    pub instant: Instant,
    pub moment: Moment,
}

impl BrokerClock {
    /// `own` is this process's clock when it had read the broker's answer, and `told` is the moment
    /// in that. The two clocks are the same unless the answer's moment lies outside the exchange.
    pub fn corrected(own: Self, asked_at: Instant, told: Moment) -> Self {
        let took = own.instant - asked_at;
        // Each reading has been cut to whole microseconds.
        let earliest = own.moment.0.saturating_sub(took.as_micros() as u64 + 2);
        match (earliest..=own.moment.0).contains(&told.0) {
            true => own,
            false => Self { instant: asked_at + took / 2, moment: told },
        }
    }

    pub fn moment_of(self, instant: Instant) -> Moment {
        let micros = (instant - self.instant).as_micros().try_into().unwrap_or(u64::MAX);
        Moment(self.moment.0.saturating_add(micros))
    }

    /// Gives `None` for never.
    pub fn instant_of(self, moment: Moment) -> Option<Instant> {
        let later = Duration::from_micros(moment.0.saturating_sub(self.moment.0));
        self.instant.checked_add(later).filter(|_| moment != Moment::NEVER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_moment_outside_the_exchange_corrects_the_clock() {
        let (asked_at, micros) = (Instant::now(), Duration::from_micros);
        let own = BrokerClock { instant: asked_at + micros(100), moment: Moment(5100) };
        for (told, expected) in [(5000, 6000), (5100, 6000), (90_000, 90_950), (7, 957)] {
            let clock = BrokerClock::corrected(own, asked_at, Moment(told));
            assert_eq!(clock.moment_of(asked_at + micros(1000)), Moment(expected));
            assert_eq!(clock.instant_of(Moment(expected)), Some(asked_at + micros(1000)));
            assert_eq!(clock.instant_of(Moment::NEVER), None);
        }
    }
}
