//! Making the first connection. The callers do the waiting.

use std::time::Duration;

use fims_wire::FieldTooLong;

use super::Session;
use super::handshake::NewConnection;
use super::retries::Retries;
use crate::cipher::Scheme;
use crate::deadline::Deadline;
use crate::logic::Core;
use crate::{Error, Options};

/// With less time left than this, another attempt could hardly succeed.
const LAST_DELAY: Duration = Duration::from_millis(5);

pub struct Connector {
    options: Options,
    scheme: Scheme,
    /// `None` for a single attempt.
    deadline: Option<Deadline>,
    retries: Retries,
}

impl Connector {
    /// Reads the key file.
    pub fn new(options: &Options) -> Result<Self, Error> {
        if FieldTooLong::check("process name", &options.process_name)? == 0 {
            return Err(Error::MissingField("process name"));
        }
        let timeout = options.connect_timeout;
        Ok(Self {
            options: options.clone(),
            deadline: (!timeout.is_zero()).then(|| Deadline::after(timeout)),
            scheme: options.scheme()?,
            retries: Retries::new(),
        })
    }

    /// Blocks until there is a connection, or it is plain that there is none.
    pub fn attempt(&self) -> Result<(Session, Core), Error> {
        // Nothing has been subscribed to, so nothing came early.
        let new = NewConnection::open(&self.options, self.deadline.unwrap_or(Deadline::Never))?;
        Session::new(&self.options, &self.scheme, new.connection)
    }

    /// How long to wait after this failure, unless it is final.
    pub fn delay_after(&mut self, failure: &Error) -> Option<Duration> {
        if self.is_out_of_time() || !matches!(failure, Error::Connect { .. }) {
            return None;
        }
        if self.retries.is_new_failure(failure) {
            log::warn!("not yet connected: {failure}");
        }
        // Attempts come faster towards the end, so that a broker that starts late is still found.
        let left = self.deadline?.left().unwrap_or(Duration::MAX);
        Some(self.retries.backoff.next_delay().min(left / 2).max(LAST_DELAY.min(left)))
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.is_none_or(Deadline::has_passed)
    }
}
