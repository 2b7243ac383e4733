use std::fmt;
use std::time::{Duration, Instant};

use fims_wire::{Dialect, Frame};

/// A message that owns its bytes. An absent field is empty.
#[derive(Clone, PartialEq, Eq)]
pub struct OwnedFrame {
    bytes: Vec<u8>,
    pub(crate) times: Times,
}

/// What is known of a message's time besides its bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Times {
    pub age: Option<Duration>,
    pub deadline: Option<Instant>,
}

impl OwnedFrame {
    /// All of its fields.
    pub fn frame(&self) -> Frame<'_> {
        Frame::parse(&self.bytes, Dialect::Long).expect("it was encoded here")
    }

    /// Usually `pub`, `set`, `get`, `post` or `del`.
    pub fn method(&self) -> &[u8] {
        self.frame().method
    }

    /// Where it was sent.
    pub fn uri(&self) -> &[u8] {
        self.frame().uri
    }

    /// The body, decrypted if the client has a key.
    pub fn body(&self) -> &[u8] {
        self.frame().body
    }

    /// For a last value, how long the broker had kept it when it sent it. A live message has none.
    pub fn last_value_age(&self) -> Option<Duration> {
        self.times.age
    }

    /// When it expires, by its sender's time-out or the broker's age limit. A program that passes it
    /// on gives this to [`Message::deadline`](crate::Message::deadline). A `pub` has none.
    pub fn deadline(&self) -> Option<Instant> {
        self.times.deadline
    }

    pub(crate) fn with_times(self, times: Times) -> Self {
        Self { times, ..self }
    }

    pub(crate) fn copy_of(frame: Frame<'_>) -> Self {
        let mut bytes = Vec::with_capacity(frame.encoded_len(Dialect::Long));
        frame.append_to(&mut bytes, Dialect::Long).expect("it came out of a packet");
        Self::from_bytes(bytes)
    }

    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes, times: Times::default() }
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl fmt::Debug for OwnedFrame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.frame().fmt(formatter)
    }
}
