//! A session's life on a worker: greeted or adopted, read, stopped, and passed on or closed.

use fims_wire::{Greeting, LAYOUT_VERSION};
use tracing::warn;

use super::Worker;
use crate::bus::{Action, Context};
use crate::control;
use crate::peer::{Reading, Session};
use crate::report::log_disconnection;
use crate::types::{ACCEPTING_WORKER, Credentials, Reason, Transport, Writer};

impl<T: Transport> Worker<T> {
    /// Whether the driver may accept a connection now.
    pub fn wants_connections(&self) -> bool {
        !self.has_accepting_stopped && !self.bus.lifecycle.is_stopping()
    }

    /// Takes a new connection.
    pub fn handle_accepted(
        &mut self,
        writer: &mut impl Writer<T>,
        transport: T,
        credentials: Credentials,
    ) {
        let connections_max = self.bus.settings.connections_max;
        match self.bus.registry.register(transport, credentials, connections_max) {
            Some(peer) => {
                self.bus.lifecycle.add_unfinished(1);
                self.admission.begin(Session::new(peer, self.now()));
                self.admit_newcomers(writer);
            }
            None => warn!(
                "refused pid {}: {}, as {connections_max} are open (--max-connections)",
                credentials.pid,
                Reason::TooManyConnections.name()
            ),
        }
    }

    /// The socket has been read to its end, or reading it has failed.
    pub fn handle_input_ended(
        &mut self,
        writer: &mut impl Writer<T>,
        key: usize,
        error: Option<&std::io::Error>,
    ) {
        match error {
            None if self.sessions[key].peer.has_lane() => self.read_lane_to_end(key),
            _ => self.end_input(writer, key, error),
        }
    }

    /// The driver has done as [`Action::StopReading`] asked.
    pub fn handle_reading_stopped(&mut self, key: usize) {
        self.sessions[key].reading = Reading::Stopped;
        self.continue_reading(key);
    }

    pub(super) fn admit_newcomers(&mut self, writer: &mut impl Writer<T>) {
        while let Some(session) = self.admission.admit(self.now()) {
            let max_message_size = self.bus.settings.message_bytes_max as u32;
            let greeting = Greeting { layout_version: LAYOUT_VERSION, max_message_size };
            let greeting = greeting.to_bytes().to_vec().into();
            self.delivery.answer(&mut self.context, writer, &session.peer, greeting);
            self.adopt(session);
        }
    }

    /// Takes a session that is new, or comes from another worker, a pause or another broker.
    pub(super) fn adopt(&mut self, mut session: Session<T>) {
        session.unpark(self.now());
        // The rules may have changed while it was between workers.
        control::apply_rules(&mut self.context, &mut self.delivery, &mut session);
        session.peer.profile.lock().worker = self.index();
        // An inherited outbox has no drainer or reviewer yet, and this broker's limit may be lower.
        self.delivery.with_outbox(&mut self.context, &session.peer, |it, _| it.ask_for_review());
        self.delivery.enforce_total(&mut self.context);
        if self.stop_by.is_some() {
            session.peer.transport.shut_down_input();
        }
        let key = self.sessions.vacant_key();
        self.handshakes.follow(&session, key, self.context.bus.settings.handshake_timeout);
        self.users.follow(&session, self.context.now);
        self.sessions.insert(session);
        self.holds.adopt(&self.context, key, &mut self.sessions[key]);
        self.continue_reading(key);
    }

    pub(super) fn stop_reading(&mut self, key: usize) {
        stop_reading(&mut self.context, key, &mut self.sessions[key]);
    }

    /// Has a stopped session read again, here or on its next worker, unless it is held or the bus
    /// is pausing.
    pub(super) fn continue_reading(&mut self, key: usize) {
        if self.sessions[key].reading != Reading::Stopped
            || self.bus.lifecycle.is_paused() && self.park(key)
        {
            return;
        }
        let is_stopping = self.bus.lifecycle.is_stopping();
        let session = &mut self.sessions[key];
        if session.hold.is_some() {
            return;
        }
        if let Some(worker) = session.moving_to.take().filter(|_| !is_stopping) {
            let session = self.sessions.remove(key);
            self.bus.workers[worker].arrivals.push(session);
            self.act(Action::Wake { worker });
        } else {
            session.reading = Reading::Active;
            let peer = session.peer.clone();
            // Its bell may have been heard already.
            if peer.has_lane() {
                self.lanes.wake(key, self.now());
            }
            self.act(Action::StartReading { key, peer });
            self.await_descriptor(key);
        }
    }

    pub(super) fn end_input(
        &mut self,
        writer: &mut impl Writer<T>,
        key: usize,
        error: Option<&std::io::Error>,
    ) {
        self.sessions[key].reading = Reading::Ended;
        self.read_descriptor_to_end(writer, key);
        let session = &mut self.sessions[key];
        self.holds.take(key, session);
        let peer = session.peer.clone();
        self.handshakes.forget(&peer);
        let reason = match error {
            Some(error) => {
                warn!("cannot read from {peer}: {error}");
                Some(Reason::SocketError)
            }
            None => self.stop_by.is_none().then_some(Reason::ClosedByClient),
        };
        if let Some(reason) = reason {
            self.close(key, reason, |worker, reason| worker.publish_down(writer, &peer, reason));
        }
        self.bus.lifecycle.finish_one();
        self.release.schedule(self.now());
        if peer.end_input() && self.index() != ACCEPTING_WORKER {
            self.act(Action::Wake { worker: ACCEPTING_WORKER });
        }
        self.admit_newcomers(writer);
        self.report_if_vacated();
    }

    /// `tell` is given the final reason while the connection still counts as open, so that a pause
    /// does not take effect before what it writes.
    pub(super) fn close(
        &mut self,
        key: usize,
        reason: Reason,
        tell: impl FnOnce(&mut Self, Reason),
    ) {
        let session = self.sessions.remove(key);
        let peer = &session.peer.clone();
        // At shutdown the whole table goes at once.
        if reason != Reason::Shutdown {
            self.departures.add(&self.context.bus, session);
        }
        let reason = self.delivery.with_outbox(&mut self.context, peer, |outbox, _| {
            outbox.close(|shed| match reason {
                Reason::Shutdown => &mut shed.shutdown,
                _ => &mut shed.disconnected,
            });
            // A client that outlasts the broker can still read what it was written.
            if reason != Reason::Shutdown {
                outbox.abandon_unread(&peer.transport);
            }
            outbox.cut_off.unwrap_or(reason)
        });
        tell(self, reason);
        self.bus.registry.retire(peer, reason);
        // Also ends any other worker's wait for room.
        peer.transport.shut_down();
        log_disconnection(peer, reason);
    }
}

pub(super) fn stop_reading<T>(context: &mut Context<T>, key: usize, session: &mut Session<T>) {
    if session.reading == Reading::Active {
        session.reading = Reading::Stopping;
        context.actions.push_back(Action::StopReading { key });
    }
}
