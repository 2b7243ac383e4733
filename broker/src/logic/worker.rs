//! One worker's logic: the connections that it reads, from their greeting to their end.

mod holds;
mod moves;
mod pause;
mod shutdown;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use fims_wire::extension::Features;
use fims_wire::{Greeting, LAYOUT_VERSION};
use slab::Slab;
use tracing::{debug, info, warn};

use super::backlog::Answer;
use super::courier::{Courier, describe};
use super::gate::Gate;
use super::peer::Reason;
use super::router::{Router, Turn};
use super::session::{Reading, Session, Stage};
use super::{ACCEPTING_WORKER, Action, Bus, Credentials, Received, Socket, Writer};

/// The state machine that one thread's driver runs.
pub struct Worker<S> {
    sessions: Slab<Session<S>>,
    router: Router<S>,
    gate: Gate<S>,
    /// The keys of unfinished handshakes by peer id, which is also the order of their deadlines.
    handshakes: BTreeMap<u64, usize>,
    /// The keys of held senders, by when their hold ends.
    holds: BTreeSet<(Instant, usize)>,
    balance: moves::Balance,
    /// No connection is accepted, because of a pause.
    is_door_shut: bool,
    stop_by: Option<Instant>,
    access_changes_applied: u64,
}

impl<S: Socket> Worker<S> {
    /// The worker with this index.
    pub fn new(bus: Arc<Bus<S>>, index: usize, now: Instant) -> Self {
        Self {
            is_door_shut: bus.is_paused(),
            sessions: Slab::new(),
            router: Router::new(Courier::new(bus, index, now)),
            gate: Gate::new(),
            handshakes: BTreeMap::new(),
            holds: BTreeSet::new(),
            balance: moves::Balance::new(now),
            stop_by: None,
            access_changes_applied: 0,
        }
    }

    /// Sets the time of the events that follow.
    pub fn set_time(&mut self, now: Instant) {
        self.router.courier.now = now;
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action<S>> {
        self.router.courier.actions.pop_front()
    }

    /// When [`handle_time`](Self::handle_time) is next needed. An idle worker has no deadline.
    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.next_handshake().map(|(due, _)| due),
            self.holds.first().map(|&(until, _)| until),
            self.gate.deadline(),
            self.router.courier.deadline(),
            self.shutdown_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Whether the driver may accept a connection now.
    pub fn wants_connections(&self) -> bool {
        self.gate.is_open() && !self.is_door_shut && !self.bus().is_stopping()
    }

    /// Takes a new connection.
    pub fn handle_accepted(
        &mut self,
        writer: &mut impl Writer<S>,
        socket: S,
        credentials: Credentials,
    ) {
        match self.bus().register(socket, credentials) {
            Some(peer) => {
                self.gate.hold(peer, self.now());
                self.admit_newcomer(writer);
            }
            None => warn!(
                "refused pid {}: {}, as {} are open (--max-connections)",
                credentials.pid,
                Reason::TooManyConnections.name(),
                self.bus().rules.connections_max
            ),
        }
    }

    /// Routes packets, and has written or queued every copy when it returns.
    pub fn handle_packets(&mut self, writer: &mut impl Writer<S>, packets: &[Received<'_>]) {
        let mut turn = Turn { writer, packets };
        for (source, &Received { key, bytes }) in packets.iter().enumerate() {
            let session = &mut self.sessions[key];
            if session.stage != Stage::Open {
                self.shake_hands(key, bytes);
                continue;
            }
            self.router.take_packet(&mut turn, source, session);
            if !std::mem::replace(&mut session.has_sent_frame, true) {
                self.deal_out(key);
            }
        }
        self.router.end_turn(&mut turn);
        self.hold_congesting_senders();
    }

    /// The connection has been read to its end, or reading it has failed.
    pub fn handle_input_ended(
        &mut self,
        writer: &mut impl Writer<S>,
        key: usize,
        error: Option<&std::io::Error>,
    ) {
        self.forget_hold(key);
        let session = &mut self.sessions[key];
        session.reading = Reading::Ended;
        let peer = session.peer.clone();
        self.handshakes.remove(&peer.id);
        if let Some(error) = error {
            warn!("cannot read from {peer}: {error}");
            self.close(key, Reason::SocketError);
        } else if self.stop_by.is_none() {
            self.close(key, Reason::ClosedByClient);
        }
        self.router.courier.finish_one();
        if peer.end_input() && self.index() != ACCEPTING_WORKER {
            self.act(Action::Wake { worker: ACCEPTING_WORKER });
        }
        self.admit_newcomer(writer);
        self.report_if_vacated();
    }

    /// The driver has done as [`Action::StopReading`] asked.
    pub fn handle_reading_stopped(&mut self, key: usize) {
        self.sessions[key].reading = Reading::Stopped;
        self.resume(key);
    }

    /// The socket of [`Action::WatchWritable`] has room, or has closed.
    pub fn handle_writable(&mut self, writer: &mut impl Writer<S>, key: usize) {
        self.router.courier.handle_writable(writer, key);
    }

    /// Another thread has left something for this one.
    pub fn handle_wake(&mut self, writer: &mut impl Writer<S>) {
        self.begin_shutdown_if_asked();
        let changes = self.bus().access_changes();
        if std::mem::replace(&mut self.access_changes_applied, changes) != changes {
            self.sessions.iter_mut().for_each(|(_, session)| self.router.apply_access(session));
        }
        self.adopt_arrivals();
        self.follow_pause();
        self.release_relieved_senders();
        self.admit_newcomer(writer);
    }

    /// Does what has come due.
    pub fn handle_time(&mut self, writer: &mut impl Writer<S>) {
        while let Some((due, key)) = self.next_handshake()
            && due <= self.now()
        {
            self.refuse(key, Reason::HandshakeTimeout);
        }
        self.release_overdue_senders();
        self.admit_newcomer(writer);
        self.router.courier.handle_time();
    }

    fn bus(&self) -> &Bus<S> {
        &self.router.courier.bus
    }

    fn index(&self) -> usize {
        self.router.courier.worker
    }

    fn now(&self) -> Instant {
        self.router.courier.now
    }

    fn keys(&self) -> Vec<usize> {
        self.sessions.iter().map(|(key, _)| key).collect()
    }

    fn act(&mut self, action: Action<S>) {
        self.router.courier.actions.push_back(action);
    }

    fn next_handshake(&self) -> Option<(Instant, usize)> {
        let (_, &key) = self.handshakes.first_key_value()?;
        Some((self.sessions[key].opened_at + self.bus().rules.handshake_timeout, key))
    }

    fn admit_newcomer(&mut self, writer: &mut impl Writer<S>) {
        let Some(peer) = self.gate.release(self.now()) else { return };
        let max_message_size = self.bus().rules.message_bytes_max as u32;
        let greeting = Greeting { layout_version: LAYOUT_VERSION, max_message_size }.to_bytes();
        let session = Session::new(peer, self.now());
        self.router.answer(
            writer,
            &session,
            Answer { bytes: greeting.into(), grants: Features::empty() },
        );
        self.adopt(session);
    }

    /// Takes a session that is new, or comes from another worker, a pause or another broker.
    fn adopt(&mut self, mut session: Session<S>) {
        // The rules may have changed while it was between workers.
        self.router.apply_access(&mut session);
        session.peer.profile.lock().worker = self.index();
        // An inherited backlog has no drainer yet.
        self.router.courier.with_outbox(&session.peer, |_, _| ());
        if self.stop_by.is_some() {
            session.peer.socket.shut_down_input();
        }
        let key = self.sessions.vacant_key();
        if matches!(session.stage, Stage::AwaitingGreeting | Stage::AwaitingName) {
            self.handshakes.insert(session.peer.id, key);
        }
        self.holds.extend(session.hold.as_ref().map(|hold| (hold.until, key)));
        self.sessions.insert(session);
        self.resume(key);
    }

    fn shake_hands(&mut self, key: usize, packet: &[u8]) {
        let session = &mut self.sessions[key];
        match session.shake_hands(packet) {
            Err(reason) => self.refuse(key, reason),
            Ok(()) if session.stage == Stage::Open => {
                self.handshakes.remove(&session.peer.id);
                debug!("{} has connected", session.peer);
            }
            Ok(()) => {}
        }
    }

    fn refuse(&mut self, key: usize, reason: Reason) {
        let session = &mut self.sessions[key];
        session.stage = Stage::Refused;
        self.handshakes.remove(&session.peer.id);
        self.router.courier.with_outbox(&session.peer, |outbox, _| outbox.cut_off_for(reason));
    }

    fn pause(&mut self, key: usize) {
        if self.sessions[key].reading == Reading::Active {
            self.sessions[key].reading = Reading::Stopping;
            self.act(Action::StopReading { key });
        }
    }

    /// Has a stopped session read again, here or on its next worker, unless it is held or the bus
    /// is pausing.
    fn resume(&mut self, key: usize) {
        if self.sessions[key].reading != Reading::Stopped
            || self.bus().is_paused() && self.park(key)
        {
            return;
        }
        let is_stopping = self.bus().is_stopping();
        let session = &mut self.sessions[key];
        if session.hold.is_some() {
            return;
        }
        if let Some(worker) = session.moving_to.take().filter(|_| !is_stopping) {
            let session = self.sessions.remove(key);
            self.bus().desks[worker].arrivals.push(session);
            self.act(Action::Wake { worker });
        } else {
            session.reading = Reading::Active;
            let peer = session.peer.clone();
            self.act(Action::StartReading { key, peer });
        }
    }

    fn close(&mut self, key: usize, reason: Reason) {
        let mut session = self.sessions.remove(key);
        // At shutdown the whole table goes at once.
        if reason != Reason::Shutdown {
            self.router.unsubscribe(&mut session);
        }
        let peer = &session.peer;
        let (reason, shed) = self.router.courier.with_outbox(peer, |outbox, _| {
            outbox.close(|shed| match reason {
                Reason::Shutdown => &mut shed.shutdown,
                _ => &mut shed.disconnected,
            });
            (outbox.cut_off.unwrap_or(reason), outbox.counts().shed)
        });
        self.bus().retire(peer, reason);
        // Also ends any other worker's watch on the socket.
        peer.socket.shut_down();

        let inbound = peer.profile.lock().inbound;
        let (skipped, denied) = (inbound.malformed, inbound.denied + inbound.control_denied);
        let mut line = format!("{peer} is disconnected: {}", reason.name());
        if shed.total() > 0 {
            line += &format!("; messages shed: {}", describe(&shed));
        }
        if skipped > 0 {
            line += &format!("; malformed frames skipped: {skipped}");
        }
        if denied > 0 {
            line += &format!("; frames denied: {denied}");
        }
        let is_orderly = matches!(reason, Reason::ClosedByClient | Reason::Shutdown);
        if !is_orderly || skipped + denied > 0 || shed.total() > shed.disconnected {
            warn!("{line}");
        } else if shed.total() > 0 {
            info!("{line}");
        } else {
            debug!("{line}");
        }
    }
}
