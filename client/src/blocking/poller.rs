//! An epoll descriptor that can also be made readable by hand.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::event_flag::EventFlag;

pub struct Poller {
    epoll: OwnedFd,
    signal: EventFlag,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = fims_os::guest::above_standard_streams(epoll::create(CreateFlags::CLOEXEC)?)?;
        let signal = EventFlag::new()?;
        epoll::add(&epoll, &signal, EventData::new_u64(0), EventFlags::IN)?;
        Ok(Self { epoll, signal })
    }

    pub fn set_signalled(&self, is_signalled: bool) {
        self.signal.set(is_signalled);
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
