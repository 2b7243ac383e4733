use std::sync::Arc;

use super::{Invalid, Status};

/// What can go wrong in a flow, and what its receiver must know of. Only
/// [`Closed`](Self::Closed) ends it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The peer responded with a status other than `Ok`.
    #[error("the call failed ({status:?}): {}", reason.escape_debug())]
    Failed {
        /// In what way.
        status: Status,
        /// The peer's own words.
        reason: String,
    },
    /// No response came in time. The call may have been acted on, or still be.
    #[error("timed out")]
    TimedOut,
    /// [`Limits::calls`](super::Limits::calls) are waiting already. Nothing was sent.
    #[error("too many calls are waiting")]
    TooManyCalls,
    /// The transport cannot carry this much. Nothing was sent.
    #[error("the buffer is {bytes} bytes long, and the limit is {bytes_max}")]
    TooLarge {
        /// With its envelope.
        bytes: usize,
        /// The transport's limit.
        bytes_max: usize,
    },
    /// A raw buffer has the envelope's file identifier. Nothing was sent.
    #[error("a raw buffer cannot have the envelope's file identifier")]
    ReservedIdentifier,
    /// One buffer was skipped, or was not sent.
    #[error("a buffer was refused: {0}")]
    Invalid(#[from] Invalid),
    /// The sequence numbers show that messages are missing here.
    #[error("{missed} messages are missing here")]
    Gap {
        /// How many.
        missed: u64,
    },
    /// A message was skipped, as its sequence number had been passed already.
    #[error("message {number} came again, and was skipped")]
    Repeat {
        /// Its sequence number.
        number: u64,
    },
    /// The receive queue was full while a response was awaited, and gave up messages here.
    #[error("{shed} messages were shed here")]
    Overflow {
        /// How many.
        shed: u64,
    },
    /// Messages on the bus were skipped here, as their callers had given up or they were over the
    /// broker's age limit.
    #[error("{count} messages had expired, and were skipped")]
    Expired {
        /// How many.
        count: u64,
    },
    /// The transport failed on one buffer, or has something to report.
    #[error("{0}")]
    Transport(Arc<dyn std::error::Error + Send + Sync>),
    /// The peer is out of reach, and may come back. Waiting calls fail with this.
    #[error("the peer is out of reach")]
    Unreachable,
    /// The transport has closed. Waiting calls fail with this.
    #[error("the transport has closed")]
    Closed,
    /// A [`Listener`](super::Listener) has turned a peer away, for this reason.
    #[error("a peer was turned away: {0}")]
    TurnedAway(String),
}
