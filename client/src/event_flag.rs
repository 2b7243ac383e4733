//! A flag that a thread can also wait for with `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{EventfdFlags, eventfd};

/// Its descriptor is readable while it is set.
pub struct EventFlag {
    is_set: AtomicBool,
    eventfd: OwnedFd,
}

impl EventFlag {
    pub fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let eventfd = fims_os::guest::above_standard_streams(eventfd)?;
        Ok(Self { is_set: AtomicBool::new(false), eventfd })
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    pub fn set(&self, is_set: bool) {
        self.is_set.store(is_set, Ordering::Release);
        // Either can only fail by the eventfd being in that state already.
        let _ = match is_set {
            true => rustix::io::write(&self.eventfd, &1u64.to_ne_bytes()),
            false => rustix::io::read(&self.eventfd, &mut [0; 8]),
        };
    }
}

impl AsFd for EventFlag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.eventfd.as_fd()
    }
}
