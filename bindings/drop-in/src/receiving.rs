//! Receiving messages, and nothing else, from the client.

use std::time::{Duration, Instant};

use fims_client::{Client, Error, Frame};
use rustix::io::Errno;

use crate::report;

/// How a receive says that its time is up.
pub const TIMED_OUT: Errno = Errno::AGAIN;

/// How a receive says that nothing more will come.
pub const ENDED: Errno = Errno::CONNRESET;

/// Other threads may go on causing them.
const NOTICES_PER_LOOK: usize = 4096;

/// When a wait ends. The time counts from the first look, as most receives need none.
#[derive(Clone, Copy)]
pub enum Deadline {
    Never,
    After(Duration),
    At(Instant),
    /// As the program has set its descriptor, or never if it has none.
    OfDescriptor,
}

impl Deadline {
    #[inline]
    pub fn instant(&mut self) -> Option<Instant> {
        if let Self::After(timeout) = *self {
            *self = Instant::now().checked_add(timeout).map_or(Self::Never, Self::At);
        }
        if let Self::At(instant) = *self { Some(instant) } else { None }
    }
}

pub struct Receiver {
    pub client: Client,
    pub reconnects: bool,
}

impl Receiver {
    /// Lends the next message to `take`. Notices on the way are reported.
    #[inline]
    pub fn receive<T>(
        &mut self,
        mut deadline: Deadline,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        loop {
            let instant = if self.client.has_frames_in_hand() { None } else { deadline.instant() };
            let received = match instant {
                Some(instant) => self.client.receive_until(instant),
                None => self.client.receive(None),
            };
            match received {
                Ok(message) => return Ok(take(&message)),
                Err(error) => self.pass_over(&error)?,
            }
        }
    }

    /// Reports the notices that have come. The client must have no subscription.
    pub fn report_notices(&mut self) {
        for _ in 0..NOTICES_PER_LOOK {
            let error = self.client.receive(Some(Duration::ZERO)).err();
            if error.is_some_and(|error| self.pass_over(&error).is_err()) {
                break;
            }
        }
    }

    /// Fails unless receiving goes on after this.
    #[cold]
    fn pass_over(&self, error: &Error) -> Result<(), Errno> {
        let is_end = matches!(error, Error::Disconnected) && !self.reconnects;
        match error {
            Error::TimedOut => Err(TIMED_OUT),
            Error::Closed => Err(ENDED),
            _ => {
                report::notice(error);
                if error.is_notice() && !is_end { Ok(()) } else { Err(ENDED) }
            }
        }
    }
}
