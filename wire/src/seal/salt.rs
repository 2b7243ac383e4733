//! What a salt holds: 8 random bytes that name its sender, a mark, and the time in tenths of a
//! second since 1970, as 5 bytes, little-endian. A salt without the mark is all random.

use std::time::{SystemTime, UNIX_EPOCH};

pub const SALT_BYTES: usize = 16;
pub const TICKS_PER_SECOND: i64 = 10;

const MARK: [u8; 3] = *b"\xf5T1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub [u8; SALT_BYTES]);

impl Salt {
    pub fn new(sender: u64, ticks: i64) -> Self {
        let mut salt = [0; SALT_BYTES];
        salt[..8].copy_from_slice(&sender.to_le_bytes());
        salt[8..11].copy_from_slice(&MARK);
        salt[11..].copy_from_slice(&ticks.to_le_bytes()[..5]);
        Self(salt)
    }

    pub fn sender(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }

    pub fn ticks(self) -> Option<i64> {
        (self.0[8..11] == MARK).then(|| (u128::from_le_bytes(self.0) >> 88) as i64)
    }
}

/// The host's clock.
pub fn ticks_now() -> i64 {
    ticks_in(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn ticks_in(time: std::time::Duration) -> i64 {
    time.as_secs() as i64 * TICKS_PER_SECOND
        + i64::from(time.subsec_millis()) * TICKS_PER_SECOND / 1000
}
