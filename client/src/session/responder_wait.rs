//! Waiting for a responder. The broker is asked again and again, so it holds nothing for the wait,
//! which therefore outlasts reconnections and takeovers.

use std::time::Duration;

use crate::Error;
use crate::deadline::Deadline;
use crate::logic::Question;

const INTERVAL: Duration = Duration::from_millis(10);

pub struct ResponderWait<'a> {
    uri: &'a [u8],
    deadline: Deadline,
}

impl<'a> ResponderWait<'a> {
    pub fn new(uri: &'a [u8], timeout: Duration) -> Result<Self, Error> {
        match uri {
            [] => Err(Error::MissingField("uri")),
            uri => Ok(Self { uri, deadline: Deadline::after(timeout) }),
        }
    }

    /// The question, and how long its answer may take.
    pub fn question(&self, answer_timeout: Duration) -> (Question, Deadline) {
        let only_looks = self.deadline == Deadline::Now;
        let deadline = if only_looks { Deadline::after(answer_timeout) } else { self.deadline };
        (Question::Responder(self.uri.into()), deadline)
    }

    /// Gives how long to sleep before asking again, or `None` once there is a responder.
    pub fn judge(
        &self,
        answer: Result<Vec<u8>, Error>,
        has_ended: bool,
    ) -> Result<Option<Duration>, Error> {
        match answer {
            Ok(body) if body == b"1" => return Ok(None),
            Ok(_) => {}
            Err(Error::Disconnected) if !has_ended => {}
            Err(error) => return Err(error),
        }
        match self.deadline.left().unwrap_or(INTERVAL) {
            Duration::ZERO => Err(Error::TimedOut),
            left => Ok(Some(left.min(INTERVAL))),
        }
    }
}
