use std::io;
use std::path::PathBuf;

use fims_wire::extension::Features;
use fims_wire::{FieldTooLong, Malformed, subscription};

/// What can go wrong. The connection stays usable after all but [`Disconnected`](Self::Disconnected)
/// and [`Io`](Self::Io).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No broker could be reached, or it did not complete the handshake.
    #[error("cannot connect to {}: {cause}", path.display())]
    Connect {
        /// The socket.
        path: PathBuf,
        /// What failed.
        cause: io::Error,
    },
    /// A string is over 255 bytes. Nothing was sent.
    #[error(transparent)]
    FieldTooLong(#[from] FieldTooLong),
    /// The named field is empty, so the broker would skip the message. Nothing was sent.
    #[error("the {0} is empty")]
    MissingField(&'static str),
    /// The method begins with `sub`, so the broker would not route it. Nothing was sent.
    #[error("a method that begins with \"sub\" is for the broker, and is never routed")]
    ReservedMethod,
    /// The frame is over [`max_message_size`](crate::Client::max_message_size). Nothing was sent.
    #[error("the message is {bytes} bytes long, and the limit is {bytes_max}")]
    MessageTooLarge {
        /// The whole frame.
        bytes: usize,
        /// The limit.
        bytes_max: usize,
    },
    /// The subscriptions do not fit a list. Nothing was sent.
    #[error(transparent)]
    Subscriptions(#[from] subscription::EncodeError),
    /// The broker turned the subscriptions down, in these words. The previous ones still hold.
    #[error("the broker refused the subscription: {}", .0.escape_debug())]
    Refused(String),
    /// This needs a feature that was not asked for, or that the broker does not have.
    #[error("the broker has not granted the {} feature", .0.to_list())]
    NotGranted(Features),
    /// Nothing came in time. A request to the broker may still take effect.
    #[error("timed out")]
    TimedOut,
    /// So many messages came before the broker's answer that waiting was given up. None is lost:
    /// receive them. The request will still take effect.
    #[error("too many messages wait to be received before the broker's answer")]
    TooManyUnread,
    /// With [`Features::GAP`]: the broker shed messages at this place in the stream.
    #[error("the broker shed {shed} messages here")]
    Gap {
        /// How many.
        shed: u64,
    },
    /// With [`Features::NO_RESPONDERS`]: a request matched no subscription.
    #[error("nobody subscribes to {}", uri.escape_ascii())]
    NoResponders {
        /// The request's uri.
        uri: Vec<u8>,
        /// The request's replyto.
        replyto: Vec<u8>,
    },
    /// A packet could not be read as a frame, and has been skipped.
    #[error("a packet was skipped: {0}")]
    Malformed(#[from] Malformed),
    /// The broker sent something of its own that makes no sense. It has been skipped.
    #[error("the broker sent an answer or a notice that cannot be read")]
    BadAnswer,
    /// The broker has closed the connection.
    #[error("the broker has closed the connection")]
    Disconnected,
    /// The socket failed in some other way.
    #[error("the socket failed: {0}")]
    Io(#[from] io::Error),
}
