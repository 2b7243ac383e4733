//! Which of a ring's pages its writer gives back as it goes on lightly after a burst.

use std::ops::Range;

use crate::cursor::RING_BYTES;

/// Little enough at a time that no write is held up.
pub const STEP_BYTES: usize = 64 * 1024;

/// Pages stay for at least this many rewinds after they were last needed.
const REWINDS_PER_PERIOD: u32 = 512;

pub struct Pages {
    resident_bytes: usize,
    /// The furthest that the writer went in the last period, and in this one.
    reached: [usize; 2],
    rewinds: u32,
}

impl Pages {
    pub fn new(resident_bytes: usize) -> Self {
        Self { resident_bytes, reached: [0; 2], rewinds: 0 }
    }

    /// The ring is empty, after this many bytes since the last rewind. Gives what to release.
    pub fn rewind(&mut self, written_bytes: usize) -> Option<Range<usize>> {
        let reached = written_bytes.clamp(1, RING_BYTES).next_multiple_of(STEP_BYTES);
        self.resident_bytes = self.resident_bytes.max(reached);
        self.rewinds = (self.rewinds + 1) % REWINDS_PER_PERIOD;
        if self.rewinds == 0 {
            self.reached = [self.reached[1], 0];
        }
        self.reached[1] = self.reached[1].max(reached);
        (self.resident_bytes > self.reached[0].max(self.reached[1])).then(|| {
            self.resident_bytes -= STEP_BYTES;
            self.resident_bytes..self.resident_bytes + STEP_BYTES
        })
    }
}
