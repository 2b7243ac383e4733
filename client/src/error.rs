use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use fims_wire::extension::Features;
use fims_wire::seal::OpenError;
use fims_wire::{FieldTooLong, Malformed, subscription};

/// What can go wrong, and what a receiver must know of. A client stays usable after any of them,
/// unless it is [`Closed`](Self::Closed) or [`Forked`](Self::Forked), or is disconnected and does
/// not [reconnect](crate::Options::reconnect).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No broker could be reached, or it did not complete the handshake.
    #[error("cannot connect to {}: {cause}", path.display())]
    Connect {
        /// The socket.
        path: PathBuf,
        /// What failed.
        cause: Arc<io::Error>,
    },
    /// A key file cannot be read, or holds something else than keys.
    #[error("cannot use the key file {}: {cause}", path.display())]
    KeyFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Arc<io::Error>,
    },
    /// There is a key of each kind, and a bus uses one scheme at a time.
    #[error(
        "there is both a key file, {}, and a legacy key file, {}, but a bus uses one scheme at a \
         time; set FIMS_KEY_FILE or FIMS_LEGACY_KEY_FILE to nothing",
        key_file.display(),
        legacy_key_file.display()
    )]
    BothKeys {
        /// The one for sealing.
        key_file: PathBuf,
        /// The one for the original's encryption.
        legacy_key_file: PathBuf,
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
    /// The frame is over [`max_message_size`](crate::Sender::max_message_size). Nothing was sent.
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
    /// The broker turned subscriptions, or a look at its counters, down in these words. Nothing changed.
    #[error("the broker refused: {}", .0.escape_debug())]
    Refused(String),
    /// The broker turned the subscriptions down, as it does not have this client's legacy key.
    #[error("the subscription was refused over the legacy key: {0}")]
    LegacyKeyMismatch(&'static str),
    /// This needs a feature that was not asked for, or that the broker does not have.
    #[error("the broker has not granted the {} feature", .0.to_list())]
    NotGranted(Features),
    /// Nothing came in time. What was asked for may still take effect.
    #[error("timed out")]
    TimedOut,
    /// A wait ran out behind 32 MiB of messages that have not been received. None is lost.
    #[error("timed out behind too many messages that wait to be received")]
    TooManyUnread,
    /// Messages were shed at this place in the stream, as the receiver was too far behind.
    #[error("{shed} messages were shed here")]
    Gap {
        /// How many. The broker counts for the whole connection, and each async subscriber is told.
        shed: u64,
    },
    /// Messages were skipped at this place in the stream, as their senders had given up or they were
    /// over the broker's age limit.
    #[error("{count} messages had expired, and were skipped")]
    Expired {
        /// How many.
        count: u64,
    },
    /// The broker died before it had read some messages that this client had sent. If no receiver
    /// is waiting just then, this is also logged, or else written to standard error.
    #[error("{}", match count {
        Some(count) => format!("{count} sent messages were lost: the broker ended with them unread"),
        None => "sent messages may have been lost: the broker ended with packets unread".into(),
    })]
    Lost {
        /// How many. Without a lane the kernel does not say.
        count: Option<u64>,
    },
    /// The broker's access rules no longer let this client hear a subscription. The others go on.
    #[error("the access rules have revoked the subscription to {}", uri.escape_ascii())]
    Revoked {
        /// The subscription's URI.
        uri: Vec<u8>,
    },
    /// This stands for several [`NoResponders`](Self::NoResponders), of a client that was not reading.
    #[error("{count} more requests had no responder")]
    MoreNoResponders {
        /// How many.
        count: u64,
    },
    /// This stands for several [`Denied`](Self::Denied), of a client that was not reading.
    #[error("the access rules denied {count} more messages")]
    MoreDenied {
        /// How many.
        count: u64,
    },
    /// A request matched no subscription, or only passive ones. The original server does not say so.
    #[error("nobody subscribes to {}", uri.escape_ascii())]
    NoResponders {
        /// The request's uri.
        uri: Vec<u8>,
        /// The request's replyto.
        replyto: Vec<u8>,
    },
    /// The broker's access rules kept a message of this client's from being routed. None lets a
    /// client send under `/_bus`.
    #[error("the access rules denied a message to {}", uri.escape_ascii())]
    Denied {
        /// The message's uri.
        uri: Vec<u8>,
        /// Its replyto.
        replyto: Vec<u8>,
    },
    /// A message was skipped, as its body is plain, altered or sealed with another key, or as it is
    /// a command that may be a repeat.
    #[error("a body for {} from \"{}\" was refused: {cause}", uri.escape_ascii(), process_name.escape_ascii())]
    BadSeal {
        /// Where it was sent.
        uri: Vec<u8>,
        /// Who it claims to be from.
        process_name: Vec<u8>,
        /// What is wrong with it.
        cause: OpenError,
    },
    /// A message was skipped, as the legacy key does not decrypt its body.
    #[error(
        "a body for {} from \"{}\" was refused: the legacy key does not decrypt it",
        uri.escape_ascii(),
        process_name.escape_ascii()
    )]
    BadLegacyBody {
        /// Where it was sent.
        uri: Vec<u8>,
        /// Who it claims to be from.
        process_name: Vec<u8>,
    },
    /// A packet could not be read as a frame, and has been skipped.
    #[error("a packet was skipped: {0}")]
    Malformed(#[from] Malformed),
    /// The broker sent something of its own that makes no sense. It has been skipped.
    #[error("the broker sent an answer or a notice that cannot be read")]
    BadAnswer,
    /// There is no connection. A message was not sent; a request may or may not have been acted on.
    #[error("the broker has closed the connection")]
    Disconnected,
    /// The connection and its subscriptions are back. What others sent meanwhile was missed.
    #[error("the connection is back, and what was sent meanwhile was missed")]
    Reconnected,
    /// A value could not be written as JSON, or a body read as it.
    #[cfg(feature = "json")]
    #[error("JSON: {0}")]
    Json(Arc<serde_json::Error>),
    /// A system call failed in some other way.
    #[error("a system call failed: {0}")]
    Io(Arc<io::Error>),
    /// The broker is not reading, and a send could not wait, or wait any longer. The message was
    /// not sent.
    #[error("the broker is not taking messages, and this one was not sent")]
    Full,
    /// A [waker](crate::Client::waker) has ended the receive. No message is lost.
    #[error("the receive was woken")]
    Woken,
    /// This program has [closed](crate::Sender::close) the client.
    #[error("the client has been closed")]
    Closed,
    /// This is a forked child, and the client is still, or has gone on as, another process's. Nothing
    /// was sent or read.
    #[error("a client cannot be used in a forked child; connect again there")]
    Forked,
}

impl Error {
    /// Whether a receive gives this to tell of an event, and can go on after it: a gap, a lost
    /// connection or its return, a skipped message, a refusal by the broker, or a wake-up.
    ///
    /// `Disconnected` is one. A blocking client that does not
    /// [reconnect](crate::Options::reconnect) gives it for every receive from then on, so stop at
    /// the first, or use [`next_message`](crate::Client::next_message), which does.
    pub fn is_notice(&self) -> bool {
        match self {
            Self::Gap { .. }
            | Self::Expired { .. }
            | Self::Lost { .. }
            | Self::Revoked { .. }
            | Self::MoreNoResponders { .. }
            | Self::MoreDenied { .. }
            | Self::Disconnected
            | Self::Reconnected
            | Self::NoResponders { .. }
            | Self::Denied { .. }
            | Self::BadSeal { .. }
            | Self::BadLegacyBody { .. }
            | Self::Malformed(_)
            | Self::BadAnswer
            | Self::Refused(_)
            | Self::LegacyKeyMismatch(_)
            | Self::Woken => true,
            Self::Connect { .. }
            | Self::KeyFile { .. }
            | Self::BothKeys { .. }
            | Self::FieldTooLong(_)
            | Self::MissingField(_)
            | Self::ReservedMethod
            | Self::MessageTooLarge { .. }
            | Self::Subscriptions(_)
            | Self::NotGranted(_)
            | Self::TimedOut
            | Self::TooManyUnread
            | Self::Io(_)
            | Self::Full
            | Self::Closed
            | Self::Forked => false,
            #[cfg(feature = "json")]
            Self::Json(_) => false,
        }
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause.into())
    }
}
