//! How long a peer's message has been on its way, whatever the peer's clock is set to. It is how much
//! longer the message took than the quickest of those just before it.

use std::time::{Duration, Instant};

/// Two clocks differ in speed by less than one part in this.
const DRIFT_PARTS: u32 = 1000;

/// One message's time of arrival, and its time of sending by the peer's clock.
#[derive(Clone, Copy)]
struct Sample {
    arrived: Instant,
    sent_ns: u64,
}

#[derive(Default)]
pub struct Transit {
    quickest: Option<Sample>,
    last: Option<Sample>,
}

impl Transit {
    pub fn delay_of(&mut self, sent_ns: u64, now: Instant) -> Duration {
        let delay = self.quickest.and_then(|quickest| {
            let here = now - quickest.arrived;
            let there = Duration::from_nanos(sent_ns.checked_sub(quickest.sent_ns)?);
            (here - here / DRIFT_PARTS).checked_sub(there)
        });
        self.last = Some(Sample { arrived: now, sent_ns });
        if delay.is_none() {
            self.quickest = self.last;
        }
        delay.unwrap_or_default()
    }

    /// Nothing more has come. Starting afresh here keeps a step of the peer's clock from counting as
    /// a delay for ever.
    pub fn note_drained(&mut self) {
        self.quickest = self.last;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_counts_but_neither_the_clocks_difference_nor_its_drift_nor_an_old_step() {
        let (mut transit, start) = (Transit::default(), Instant::now());
        let mut delay_s = |sent_s: u64, arrived_s, is_last| {
            let arrived = start + Duration::from_secs(arrived_s);
            let delay = transit.delay_of(sent_s * 1_000_000_000, arrived);
            if is_last {
                transit.note_drained();
            }
            delay.as_secs_f64().round() as u64
        };
        assert_eq!(delay_s(500, 0, true), 0);
        assert_eq!(
            [delay_s(501, 13, false), delay_s(510, 13, false), delay_s(513, 13, true)],
            [12, 3, 0]
        );
        assert_eq!(delay_s(100_500, 100_013, true), 0);
        assert_eq!([delay_s(100_510, 100_043, true), delay_s(100_511, 100_044, true)], [20, 0]);
        assert_eq!(delay_s(7, 100_045, true), 0);
    }
}
