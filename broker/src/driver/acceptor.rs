//! Accepting connections, a few in each turn.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::interface::{Driver, Signal, Worker};
use crate::sys::Listener;

/// What a storm of connections may take from one turn.
const ACCEPTS_PER_TURN: usize = 16;

/// At the descriptor limit `accept` fails until something closes, and the listener stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Accepting {
    Ready,
    Watching,
    BackingOff { until: Instant },
}

pub struct Acceptor<'a> {
    listener: &'a Listener,
    state: Accepting,
    /// Kept open for the driver.
    watched: Option<Arc<OwnedFd>>,
    is_failing: bool,
}

impl<'a> Acceptor<'a> {
    pub fn new(listener: &'a Listener) -> Self {
        Self { listener, state: Accepting::Ready, watched: None, is_failing: false }
    }

    /// [`Signal::Listener`] has fired.
    pub fn wake(&mut self) {
        self.state = Accepting::Ready;
    }

    pub fn can_accept(&self, worker: &Worker) -> bool {
        self.state == Accepting::Ready && worker.wants_connections()
    }

    /// Takes waiting connections. After a failure it says when to try again.
    pub fn accept(
        &mut self,
        driver: &mut impl Driver,
        worker: &mut Worker,
        now: Instant,
    ) -> io::Result<Option<Instant>> {
        if let Accepting::BackingOff { until } = self.state {
            if now < until {
                return Ok(Some(until));
            }
            self.state = Accepting::Ready;
        }
        for _ in 0..ACCEPTS_PER_TURN {
            if !self.can_accept(worker) {
                break;
            }
            match self.listener.accept() {
                Ok(Some((socket, credentials))) => {
                    worker.handle_accepted(driver.writer(), socket, credentials)
                }
                Ok(None) => {
                    if std::mem::take(&mut self.is_failing) {
                        info!("accepting connections again");
                    }
                    self.state = Accepting::Watching;
                    let socket = self.watched.insert(self.listener.socket());
                    driver.watch_signal(Signal::Listener, socket.as_fd())?;
                }
                Err(error) => {
                    if !std::mem::replace(&mut self.is_failing, true) {
                        warn!("cannot accept connections, which wait until one closes: {error}");
                    }
                    let until = now + ACCEPT_BACKOFF;
                    self.state = Accepting::BackingOff { until };
                    return Ok(Some(until));
                }
            }
        }
        Ok(None)
    }
}
