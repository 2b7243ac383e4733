//! An epoll descriptor that can also be made readable by hand.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};

pub struct Poller {
    epoll: OwnedFd,
    eventfd: OwnedFd,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &eventfd, EventData::new_u64(0), EventFlags::IN)?;
        Ok(Self { epoll, eventfd })
    }

    pub fn set_signalled(&self, is_signalled: bool) {
        // Either can only fail by the eventfd being in that state already.
        let _ = match is_signalled {
            true => rustix::io::write(&self.eventfd, &1u64.to_ne_bytes()),
            false => rustix::io::read(&self.eventfd, &mut [0; 8]),
        };
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
