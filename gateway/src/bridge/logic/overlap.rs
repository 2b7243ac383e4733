//! Leaving a server without missing an import. The bridge subscribes at the next server before it
//! unsubscribes at this one, and then drops from the new connection what the old one has given it.
//!
//! A plain client's message has no id, so copies are known by their bytes. What the old connection
//! gives early may have passed before the new subscription was live, and then has no copy. So it is
//! matched only up to a mark in the new connection that comes before the old subscription ends.

use std::hash::BuildHasher;
use std::time::Instant;

use foldhash::HashMap;

use super::protocol::Message;

const DIGESTS_MAX: usize = 1 << 21;

pub struct Overlap {
    early_until: Instant,
    /// By digest, how many came early and how many late.
    counts: HashMap<u64, (u32, u32)>,
    is_past_mark: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    New,
    Copy,
    /// Its sender has repeated itself exactly, so it may be either.
    Ambiguous,
}

impl Overlap {
    pub fn new(early_until: Instant) -> Self {
        Self { early_until, counts: HashMap::default(), is_past_mark: false }
    }

    /// For each message of the old connection.
    pub fn note(&mut self, message: &Message<'_>, now: Instant) {
        if self.counts.len() < DIGESTS_MAX {
            let (early, late) =
                self.counts.entry(self.counts.hasher().hash_one(message)).or_default();
            *if now < self.early_until { early } else { late } += 1;
        }
    }

    pub fn pass_mark(&mut self) {
        self.is_past_mark = true;
    }

    /// For each message of the new one.
    pub fn judge(&mut self, message: &Message<'_>) -> Verdict {
        let (count, verdict) = match self.counts.get_mut(&self.counts.hasher().hash_one(message)) {
            Some((early @ 1, 0)) if !self.is_past_mark => (early, Verdict::Copy),
            Some((early @ 1.., _)) if !self.is_past_mark => (early, Verdict::Ambiguous),
            Some((_, late @ 1..)) => (late, Verdict::Copy),
            _ => return Verdict::New,
        };
        *count -= 1;
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Ambiguous, Copy, New};
    use super::*;

    #[test]
    fn a_repeat_is_told_from_a_copy_or_is_called_ambiguous() {
        let message = |payload| Message { subject: b"a", reply: None, headers: b"", payload };
        let (early, late) = (Instant::now(), Instant::now() + super::super::TICK);
        let mut overlap = Overlap::new(late);
        for (payload, at) in [(b"1", early), (b"2", early), (b"3", early), (b"3", late)] {
            overlap.note(&message(payload), at);
        }
        assert_eq!([b"2", b"3"].map(|it| overlap.judge(&message(it))), [Copy, Ambiguous]);
        overlap.pass_mark();
        assert_eq!([b"3", b"3", b"1"].map(|it| overlap.judge(&message(it))), [Copy, New, New]);
    }
}
