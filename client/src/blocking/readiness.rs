//! One descriptor that is readable when there is something to receive, through every reconnection.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};

use crate::line::{Line, Link};
use crate::logic::Core;

/// An epoll descriptor with a bell in it.
pub struct Poller {
    pub epoll: OwnedFd,
    bell: OwnedFd,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &bell, EventData::new_u64(0), EventFlags::IN)?;
        Ok(Self { epoll, bell })
    }

    pub fn watch(&self, link: &Link, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, link, EventData::new_u64(1), flags)?)
    }

    pub fn set_ringing(&self, is_ringing: bool) {
        // Either can only fail by the bell being in that state already.
        let _ = match is_ringing {
            true => rustix::io::write(&self.bell, &1u64.to_ne_bytes()),
            false => rustix::io::read(&self.bell, &mut [0; 8]),
        };
    }
}

#[derive(Default)]
pub struct Readiness {
    /// Watching the socket costs its writer a little, so it waits until the descriptor is asked for.
    pub is_wanted: bool,
    watched: Option<Arc<Link>>,
    is_ringing: bool,
}

impl Readiness {
    #[inline]
    pub fn update(&mut self, poller: &Poller, line: &Line, core: &Core) {
        if !self.is_wanted {
            return;
        }
        if let Some(ended) = self.watched.take_if(|_| !core.is_connected()) {
            let _ = epoll::delete(&poller.epoll, &ended);
        }
        if core.is_connected() && self.watched.is_none() {
            let link = line.link();
            self.watched = poller.watch(&link, EventFlags::IN).ok().map(|()| link);
        }
        // Better to wake the application for nothing than never.
        let is_blind = core.is_connected() && self.watched.is_none();
        let should_ring = core.queues.has_news() || is_blind;
        if std::mem::replace(&mut self.is_ringing, should_ring) != should_ring {
            poller.set_ringing(should_ring);
        }
    }
}
