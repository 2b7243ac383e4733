//! Receiving messages, and nothing else, from the client.

use std::time::{Duration, Instant};

use fims_client::{Client, Error, Frame};
use fims_os::guest::cancellation;
use rustix::io::Errno;

use crate::report;

/// How a receive says that its time is up.
pub const TIMED_OUT: Errno = Errno::AGAIN;

/// How it says that only a step of its [`Wait`] is over.
pub const STEP_OVER: Errno = Errno::INTR;

/// How it says that nothing more will come.
pub const ENDED: Errno = Errno::CONNRESET;

/// How any call says that, after a fork, the connection has gone on in another process.
pub const FORKED: Errno = Errno::CHILD;

/// Other threads may go on causing them.
pub(crate) const NOTICES_PER_LOOK: usize = 4096;

/// When a wait ends. The time counts from the first look, as most receives need none.
#[derive(Clone, Copy)]
pub enum Deadline {
    Never,
    After(Duration),
    At(Instant),
    /// As the program has set its descriptor, or never if it has none.
    OfDescriptor,
}

/// A wait that may be taken in steps, between which its thread can be cancelled.
#[derive(Clone, Copy)]
pub struct Wait {
    pub(crate) deadline: Deadline,
    step: Option<Duration>,
}

impl Wait {
    pub fn whole(deadline: Deadline) -> Self {
        Self { deadline, step: None }
    }

    pub fn in_steps(deadline: Deadline) -> Self {
        Self { deadline, step: Some(cancellation::STEP) }
    }

    /// The end of a step that begins now.
    pub(crate) fn step_end(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if let Deadline::After(timeout) = self.deadline {
            self.deadline = now.checked_add(timeout).map_or(Deadline::Never, Deadline::At);
        }
        let end = if let Deadline::At(end) = self.deadline { Some(end) } else { None };
        end.into_iter().chain(self.step.map(|step| now + step)).min()
    }

    /// For a step that has run out.
    #[cold]
    pub(crate) fn end_step(&mut self) -> Errno {
        if matches!(self.deadline, Deadline::At(end) if end <= Instant::now()) {
            return TIMED_OUT;
        }
        self.step = cancellation::next_step();
        STEP_OVER
    }
}

pub(crate) struct Receiver {
    pub client: Client,
    pub reconnects: bool,
}

impl Receiver {
    /// Lends the next message to `take`. Notices on the way are reported.
    #[inline]
    pub fn receive<T>(
        &mut self,
        wait: &mut Wait,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        let take = match self.client.look_in_place(|message| take(&message)) {
            Ok(taken) => return Ok(taken),
            Err(take) => take,
        };
        loop {
            let end = if self.client.has_frames_in_hand() { None } else { wait.step_end() };
            let received = match end {
                Some(end) => self.client.receive_until(end),
                None => self.client.receive(None),
            };
            match received {
                Ok(message) => return Ok(take(message)),
                Err(Error::TimedOut) => return Err(wait.end_step()),
                Err(error) => self.pass_over(&error)?,
            }
        }
    }

    /// Reports the notices that have come. The client must have no subscription.
    pub fn report_notices(&mut self) -> Result<(), Errno> {
        for _ in 0..NOTICES_PER_LOOK {
            match self.client.receive(Some(Duration::ZERO)).err() {
                Some(Error::TimedOut) | None => break,
                Some(error) => self.pass_over(&error)?,
            }
        }
        Ok(())
    }

    /// Fails unless receiving goes on after this.
    #[cold]
    pub fn pass_over(&self, error: &Error) -> Result<(), Errno> {
        let is_end = matches!(error, Error::Disconnected) && !self.reconnects;
        match error {
            Error::Closed => Err(ENDED),
            Error::Forked => Err(FORKED),
            _ => {
                report::notice(error);
                if error.is_notice() && !is_end { Ok(()) } else { Err(ENDED) }
            }
        }
    }
}
