//! Stopping in order. Clients' further sends are made to fail, so that none is accepted and then
//! lost; what they had sent is read and routed; and backlogs get a bounded time to drain.

use std::time::{Duration, Instant};

use super::Worker;
use crate::peer::Reading;
use crate::types::{Reason, Transport};

/// How long backlogs have to drain.
const GRACE: Duration = Duration::from_secs(3);

/// How often a stopping worker looks whether the others have finished.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);

impl<T: Transport> Worker<T> {
    /// Whether the driver should call [`finish`](Self::finish) now.
    pub fn is_done(&self) -> bool {
        self.stop_by
            .is_some_and(|stop_by| self.now() >= stop_by || self.bus.lifecycle.is_finished())
    }

    /// Closes every connection, and counts what it still had waiting.
    pub fn finish(mut self) {
        self.adopt_arrivals();
        for key in self.keys() {
            if self.sessions[key].reading != Reading::Ended {
                tracing::warn!(
                    "{} was not read to its end before the shutdown",
                    self.sessions[key].peer
                );
            }
            self.close(key, Reason::Shutdown, |_, _| {});
        }
    }

    pub(super) fn begin_shutdown_if_asked(&mut self) {
        if self.stop_by.is_none() && self.bus.lifecycle.is_stopping() {
            self.stop_by = Some(self.now() + GRACE);
            self.sessions.iter().for_each(|(_, session)| session.peer.transport.shut_down_input());
        }
    }

    pub(super) fn shutdown_deadline(&self) -> Option<Instant> {
        self.stop_by.map(|_| self.now() + CHECK_INTERVAL)
    }
}
