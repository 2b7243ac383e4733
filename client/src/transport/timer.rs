//! Cutting a wait into parts, so that it ends on time.
//!
//! A socket's own time-out costs no system call for each read, but it counts kernel ticks and can
//! end two ticks and an eighth of its length late. `ppoll` ends within a thousandth of its length.
//! So a long wait begins with coarse parts that cannot overrun, and only its end is timed exactly.

use std::time::Duration;

/// On a kernel with the slowest tick, 100 Hz.
const TWO_TICKS: Duration = Duration::from_millis(20);

const COARSE_PART_MIN_MS: u128 = 8;
const COARSE_PART_MAX_MS: u128 = 1 << 26;

/// How much of the time left can go to a coarse timer, if any. It is a power of two, so that reads
/// with about the same time-out leave the socket's setting as it is.
pub fn coarse_part(left: Duration) -> Option<Duration> {
    let ms = (left.saturating_sub(TWO_TICKS).as_millis() * 3 / 4).min(COARSE_PART_MAX_MS);
    (ms >= COARSE_PART_MIN_MS).then(|| Duration::from_millis(1 << ms.ilog2()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_on_time_in_few_parts_though_each_coarse_one_overruns() {
        for ms in (0..3000).chain([86_400_000]) {
            let (mut left, mut parts) = (Duration::from_millis(ms), 0);
            while let Some(part) = coarse_part(left) {
                left = left.checked_sub(part * 8 / 7 + TWO_TICKS).expect("it is late");
                parts += 1;
            }
            assert!(left < Duration::from_millis(31) && parts <= 20, "{ms} ms");
        }
        assert!(coarse_part(Duration::MAX).is_some());
    }
}
