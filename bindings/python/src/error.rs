//! The client's errors as exceptions and as notices.

use std::time::Duration;

use fims_client::Error;
use pyo3::{PyErr, PyResult};

mod exceptions {
    use pyo3::import_exception;

    import_exception!(fims._errors, Error);
    import_exception!(fims._errors, Timeout);
    import_exception!(fims._errors, NoResponders);
    import_exception!(fims._errors, Denied);
    import_exception!(fims._errors, Disconnected);
    import_exception!(fims._errors, Closed);
    import_exception!(fims._errors, Forked);
    import_exception!(fims._errors, Invalid);
}

/// The fields of `fims.Notice`.
pub type Notice = (&'static str, String, u64);

pub fn exception(error: Error) -> PyErr {
    let text = error.to_string();
    match error {
        Error::TimedOut | Error::TooManyUnread | Error::Full => exceptions::Timeout::new_err(text),
        Error::NoResponders { .. } => exceptions::NoResponders::new_err(text),
        Error::Denied { .. } | Error::Refused(_) => exceptions::Denied::new_err(text),
        Error::Connect { .. } | Error::Disconnected => exceptions::Disconnected::new_err(text),
        Error::Closed => exceptions::Closed::new_err(text),
        Error::Forked => exceptions::Forked::new_err(text),
        Error::FieldTooLong(_)
        | Error::MissingField(_)
        | Error::ReservedMethod
        | Error::MessageTooLarge { .. }
        | Error::Subscriptions(_) => invalid(text),
        _ => exceptions::Error::new_err(text),
    }
}

pub fn invalid(text: String) -> PyErr {
    exceptions::Invalid::new_err(text)
}

pub fn notice(error: &Error) -> Notice {
    let (reason, shed) = match *error {
        Error::Gap { shed } | Error::Expired { count: shed } => ("shed", shed),
        Error::Disconnected => ("broker-away", 0),
        Error::Reconnected => ("broker-back", 0),
        Error::Denied { .. }
        | Error::MoreDenied { .. }
        | Error::NoResponders { .. }
        | Error::MoreNoResponders { .. }
        | Error::Revoked { .. }
        | Error::Refused(_) => ("refused", 0),
        Error::BadSeal { .. } | Error::BadLegacyBody { .. } | Error::Malformed(_) => ("skipped", 0),
        _ => ("other", 0),
    };
    (reason, error.to_string(), shed)
}

/// `None` and infinity mean no limit. A time that has passed, as `deadline - now` may be, is zero.
pub fn time_limit(seconds: Option<f64>) -> PyResult<Duration> {
    match seconds.unwrap_or(f64::INFINITY) {
        seconds if seconds.is_nan() => Err(invalid("a time-out cannot be NaN".into())),
        seconds => Ok(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)),
    }
}
