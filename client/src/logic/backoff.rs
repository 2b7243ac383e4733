//! How long to wait before each attempt to reconnect.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(1);

pub struct Backoff {
    ceiling: Duration,
    random: fastrand::Rng,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        Self { ceiling: FIRST, random: fastrand::Rng::with_seed(seed) }
    }

    /// Between half and all of a ceiling that doubles, so that a site's clients do not come at once.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.ceiling.mul_f64(0.5 + self.random.f64() / 2.0);
        self.ceiling = LONGEST.min(2 * self.ceiling);
        delay
    }

    /// A connection that ended at once is one more failure.
    pub fn connection_lasted(&mut self, time: Duration) {
        if time >= LONGEST {
            self.ceiling = FIRST;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_a_limit_differ_and_start_again_after_a_lasting_connection() {
        let (mut backoff, mut other) = (Backoff::new(1), Backoff::new(2));
        for ceiling in [10, 20, 40, 80, 160, 320, 640, 1000, 1000].map(Duration::from_millis) {
            backoff.connection_lasted(Duration::from_millis(5));
            let delay = backoff.next_delay();
            assert!((ceiling / 2..=ceiling).contains(&delay) && delay != other.next_delay());
        }
        backoff.connection_lasted(Duration::from_secs(60));
        assert!(backoff.next_delay() <= FIRST);
    }
}
