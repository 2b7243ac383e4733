//! The client's errors as codes, and each thread's latest in words.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::io::Write;

use fims_client::Error;

/// As `fims_status` in the header.
#[derive(Clone, Copy)]
pub enum Status {
    Ok = 0,
    TimedOut = -1,
    NoResponders = -2,
    Denied = -3,
    Disconnected = -4,
    Full = -5,
    Invalid = -6,
    Forked = -7,
    Failed = -8,
    Closed = -9,
    Shed = 1,
    BrokerAway = 2,
    BrokerBack = 3,
    Refused = 4,
    Skipped = 5,
    Expired = 6,
    Revoked = 7,
    Lost = 8,
    Woken = 9,
}

const NAMES: [(Status, &CStr); 19] = [
    (Status::Ok, c"FIMS_OK"),
    (Status::TimedOut, c"FIMS_TIMED_OUT"),
    (Status::NoResponders, c"FIMS_NO_RESPONDERS"),
    (Status::Denied, c"FIMS_DENIED"),
    (Status::Disconnected, c"FIMS_DISCONNECTED"),
    (Status::Full, c"FIMS_FULL"),
    (Status::Invalid, c"FIMS_INVALID"),
    (Status::Forked, c"FIMS_FORKED"),
    (Status::Failed, c"FIMS_FAILED"),
    (Status::Closed, c"FIMS_CLOSED"),
    (Status::Shed, c"FIMS_SHED"),
    (Status::BrokerAway, c"FIMS_BROKER_AWAY"),
    (Status::BrokerBack, c"FIMS_BROKER_BACK"),
    (Status::Refused, c"FIMS_REFUSED"),
    (Status::Skipped, c"FIMS_SKIPPED"),
    (Status::Expired, c"FIMS_EXPIRED"),
    (Status::Revoked, c"FIMS_REVOKED"),
    (Status::Lost, c"FIMS_LOST"),
    (Status::Woken, c"FIMS_WOKEN"),
];

thread_local! {
    /// With no destructor, so that a call from an `atexit` handler still finds it.
    static LAST_ERROR: RefCell<[u8; 1024]> = const { RefCell::new([0; 1024]) };
}

impl Status {
    pub fn name(code: c_int) -> &'static CStr {
        NAMES.iter().find(|(status, _)| *status as c_int == code).map_or(c"unknown", |it| it.1)
    }

    /// Keeps the words for [`last_error`].
    pub fn because(self, words: impl Display) -> Self {
        LAST_ERROR.with(|text| {
            // What does not fit is cut off, ahead of a last byte that stays zero. A signal handler
            // leaves the words to the call that it has interrupted here.
            let _ = text.try_borrow_mut().map(|mut text| write!(&mut text[..1023], "{words}\0"));
        });
        self
    }

    /// From a receive, where some errors are notices.
    pub fn of_receive(error: Error) -> Self {
        let status = match error {
            Error::Gap { .. } => Self::Shed,
            Error::Disconnected => Self::BrokerAway,
            Error::Reconnected => Self::BrokerBack,
            Error::Expired { .. } => Self::Expired,
            Error::Revoked { .. } => Self::Revoked,
            Error::Lost { .. } => Self::Lost,
            Error::Woken => Self::Woken,
            Error::NoResponders { .. }
            | Error::MoreNoResponders { .. }
            | Error::MoreDenied { .. }
            | Error::Denied { .. }
            | Error::Refused(_)
            | Error::LegacyKeyMismatch(_) => Self::Refused,
            _ if error.is_notice() => Self::Skipped,
            _ => return error.into(),
        };
        status.because(error)
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::TimedOut | Error::TooManyUnread => Self::TimedOut,
            Error::NoResponders { .. } => Self::NoResponders,
            Error::Denied { .. } | Error::Refused(_) => Self::Denied,
            Error::Connect { .. } | Error::Disconnected => Self::Disconnected,
            Error::Full => Self::Full,
            Error::FieldTooLong(_)
            | Error::MissingField(_)
            | Error::ReservedMethod
            | Error::MessageTooLarge { .. }
            | Error::Subscriptions(_) => Self::Invalid,
            Error::Forked => Self::Forked,
            Error::Closed => Self::Closed,
            _ => Self::Failed,
        };
        status.because(error)
    }
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.as_ptr().cast())
}
