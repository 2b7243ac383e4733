//! With `FIMS_RECONNECT`, the thread that passes the descriptor's far end to each new broker while
//! the program only reads its end. It holds no lock while it sleeps, so a forked child can go on.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use fims_os::guest::{self, above_standard_streams, forks};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::connection::ObjectClient;

/// Dropping it ends the thread.
pub(crate) struct Watcher {
    stop: Arc<OwnedFd>,
    generation: usize,
}

/// What the thread is to sleep on: the client's descriptor, and the far end.
pub(crate) type Events = [PollFlags; 2];

impl Watcher {
    pub fn start(
        connection: Weak<ObjectClient>,
        client: impl AsFd,
        far_end: impl AsFd,
    ) -> io::Result<Self> {
        let watched = [client.as_fd().try_clone_to_owned()?, far_end.as_fd().try_clone_to_owned()?];
        let stop = Arc::new(above_standard_streams(eventfd(0, EventfdFlags::CLOEXEC)?)?);
        let stopped = stop.clone();
        guest::spawn("fims-descriptor", move || {
            while let Some(events) = connection.upgrade().and_then(|it| it.watch()) {
                let mut polled = vec![PollFd::new(&stopped, PollFlags::IN)];
                let wanted = watched.iter().zip(events).filter(|(_, events)| !events.is_empty());
                polled.extend(wanted.map(|(watched, events)| PollFd::new(watched, events)));
                let is_hung_up = |it: &PollFd<'_>| it.revents().contains(PollFlags::HUP);
                let _ = poll(&mut polled, None);
                if !polled[0].revents().is_empty() || polled.iter().any(is_hung_up) {
                    break;
                }
            }
        })?;
        Ok(Self { stop, generation: forks::generation() })
    }

    /// A forked child does not have its parent's thread.
    pub fn is_running(&self) -> bool {
        self.generation == forks::generation()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if self.is_running() {
            // It cannot fail.
            let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        }
    }
}
