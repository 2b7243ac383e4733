//! Waiting for a descriptor, with a limit.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::during::During;
use super::event_fd::EventFd;

/// What ends a wait with an error.
#[derive(Clone, Copy, Default)]
pub struct WaitLimit<'a> {
    pub until: Option<Instant>,
    /// Notified when the broker stops.
    pub stop: Option<&'a EventFd>,
}

impl WaitLimit<'_> {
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
        self.poll(vec![PollFd::from_borrowed_fd(fd, wanted)])
    }

    /// Returns when the time is up, or a little before.
    pub fn sleep(self) -> io::Result<()> {
        self.poll(Vec::new())
    }

    fn poll<'a>(&'a self, mut polled: Vec<PollFd<'a>>) -> io::Result<()> {
        self.check()?;
        let stop_index = polled.len();
        let left = self.until.map(|until| until.saturating_duration_since(Instant::now()));
        let left = left.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        polled.extend(self.stop.map(|stop| PollFd::new(stop, PollFlags::IN)));
        match poll(&mut polled, left.as_ref()) {
            Ok(_) if polled.get(stop_index).is_some_and(|stop| !stop.revents().is_empty()) => {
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
