//! Room for the counters, beside the limits on backlogs.
//!
//! With very many clients the counters are larger than a client's answers may be, and they are
//! wanted most when the backlogs are full.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Beyond this, further copies of the counters are charged as any answer is.
const BYTES_MAX: usize = 64 << 20;

/// The bytes that are out on allowances.
#[derive(Default)]
pub struct Allowances(Arc<AtomicUsize>);

/// Keeps an answer from being charged. Its bytes are free again when it is dropped.
pub struct Allowance {
    out: Arc<AtomicUsize>,
    bytes: usize,
}

impl Allowances {
    /// The first is given whatever its size.
    pub fn take(&self, bytes: usize) -> Option<Arc<Allowance>> {
        let add = |out: usize| (out == 0 || out + bytes <= BYTES_MAX).then_some(out + bytes);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Arc::new(Allowance { out: self.0.clone(), bytes }))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.out.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_bounded_and_come_back() {
        let allowances = Allowances::default();
        let huge = allowances.take(2 * BYTES_MAX);
        assert!(huge.is_some() && allowances.take(1).is_none());
        drop(huge);
        let thirds = [(); 4].map(|()| allowances.take(BYTES_MAX / 3));
        assert_eq!(thirds.each_ref().map(Option::is_some), [true, true, true, false]);
    }
}
