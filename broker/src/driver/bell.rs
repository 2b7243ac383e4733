//! Waking another thread, and waiting with a limit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;

use crate::error::During;

/// Readable from when it is rung until it is cleared.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).during("eventfd").map(Self)
    }

    pub fn ring(&self) {
        // It can only fail by being full, and then it rings already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What ends a wait with an error.
#[derive(Clone, Copy, Default)]
pub struct Patience<'a> {
    pub until: Option<Instant>,
    /// Rung when the broker stops.
    pub stop: Option<&'a Bell>,
}

impl Patience<'_> {
    pub fn check(self) -> io::Result<()> {
        match self.until {
            Some(until) if Instant::now() >= until => {
                Err(io::Error::new(io::ErrorKind::TimedOut, "it took too long"))
            }
            _ => Ok(()),
        }
    }

    /// Returns when `fd` may be ready.
    pub fn wait(self, fd: BorrowedFd<'_>, wanted: PollFlags) -> io::Result<()> {
        self.check()?;
        let left = self.until.map(|until| until.saturating_duration_since(Instant::now()));
        let left = left.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        let mut polled = vec![PollFd::from_borrowed_fd(fd, wanted)];
        polled.extend(self.stop.map(|bell| PollFd::new(bell, PollFlags::IN)));
        match poll(&mut polled, left.as_ref()) {
            Ok(_) if polled.get(1).is_some_and(|stop| !stop.revents().is_empty()) => {
                Err(stopping())
            }
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno).during("poll"),
        }
    }
}

pub fn stopping() -> io::Error {
    io::Error::other("the running broker is stopping")
}
