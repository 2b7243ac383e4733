//! What a client has done with its messages.

/// Counts since the connection began. Each message that the broker has written joins one of the
/// first three when the client is done with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipts {
    /// The program was given them, or a notice of why they could not be opened.
    pub handed: u64,
    /// They were skipped as too old.
    pub expired: u64,
    /// They were thrown away unread, as when their subscription was closed.
    pub discarded: u64,
    /// The number, from 1, of the oldest message that the client has read past and still holds,
    /// or 0 if there is none.
    pub oldest_held: u64,
}

impl Receipts {
    /// As `discarded`, from a client that is closing: every message that is not handed or expired.
    pub const ALL_THE_REST: u64 = u64::MAX;

    /// How many messages the client is done with.
    pub fn settled(&self) -> u64 {
        self.handed.saturating_add(self.expired).saturating_add(self.discarded)
    }

    /// In the order in which they lie in a lane and in a frame.
    pub fn to_words(self) -> [u64; 4] {
        [self.handed, self.expired, self.discarded, self.oldest_held]
    }

    /// The reverse.
    pub fn from_words([handed, expired, discarded, oldest_held]: [u64; 4]) -> Self {
        Self { handed, expired, discarded, oldest_held }
    }

    /// The body of a [`RECEIPTS`](super::RECEIPTS) frame.
    pub fn to_bytes(self) -> Vec<u8> {
        self.to_words().map(u64::to_le_bytes).concat()
    }

    /// The reverse.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let (words, []) = body.as_chunks() else { return None };
        Some(Self::from_words(<[_; 4]>::try_from(words).ok()?.map(u64::from_le_bytes)))
    }
}
