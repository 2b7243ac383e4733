//! One descriptor that is readable when there is something to receive, through every reconnection.

use std::os::fd::AsFd;
use std::sync::Arc;

use super::poller::Poller;
use crate::logic::Core;
use crate::session::Session;
use crate::transport::{Connection, Event};

#[derive(Default)]
pub struct Readiness {
    watched: Option<Arc<Connection>>,
    is_signalled: bool,
}

impl Readiness {
    /// For a forked child that goes on with the poller, and has reset its signal.
    pub fn resume(&mut self) {
        self.is_signalled = false;
    }

    /// Leaves the socket in the poller, for such a child.
    pub fn forget_watch(&mut self) {
        self.watched = None;
    }

    pub fn update(
        &mut self,
        poller: &Poller,
        session: &Session,
        core: &Core,
        is_ready: bool,
        is_reading: bool,
    ) {
        if let Some(ended) = self.watched.take_if(|_| !core.is_connected()) {
            ended.unwatch(poller.as_fd());
        }
        if core.is_connected() && self.watched.is_none() {
            let connection = session.connection();
            self.watched = connection.watch(poller.as_fd(), Event::Input).ok().map(|()| connection);
        }
        // Better to wake the application for nothing than never.
        let is_unwatched = core.is_connected() && self.watched.is_none();
        // A thread that is reading brings this up to date when it has done.
        let has_input =
            || !is_reading && self.watched.as_ref().is_some_and(|it| it.has_unreported_input());
        let should_signal = is_ready || is_unwatched || has_input();
        if std::mem::replace(&mut self.is_signalled, should_signal) != should_signal {
            poller.set_signalled(should_signal);
        }
    }
}
