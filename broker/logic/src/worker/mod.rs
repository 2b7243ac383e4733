//! One worker's logic: the connections that it reads, from their greeting to their end.

mod admission;
mod departures;
mod handshakes;
mod hold_index;
mod holds;
mod lanes;
mod moves;
mod pause;
mod placement;
mod presence;
mod shutdown;
mod stalls;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fims_wire::extension::BELL;
use fims_wire::{Greeting, LAYOUT_VERSION};
use slab::Slab;
use tracing::warn;

use self::admission::Admission;
use self::departures::Departures;
use self::handshakes::Handshakes;
use self::hold_index::HoldIndex;
use self::lanes::AwakeLanes;
use super::bus::{Action, Bus, Context};
use super::control::{self, Control};
use super::delivery::{Delivery, MemoryRelease};
use super::peer::{Reading, Session};
use super::report::log_disconnection;
use super::routing::{Router, Turn};
use super::types::{ACCEPTING_WORKER, Credentials, Reason, Received, Stage, Transport, Writer};

/// The state machine that one thread's driver runs.
pub struct Worker<T> {
    /// The context's, for what must stay borrowed while that is lent.
    bus: Arc<Bus<T>>,
    context: Context<T>,
    sessions: Slab<Session<T>>,
    router: Router<T>,
    control: Control<T>,
    delivery: Delivery<T>,
    release: MemoryRelease,
    admission: Admission<T>,
    handshakes: Handshakes,
    holds: HoldIndex,
    lanes: AwakeLanes,
    departures: Departures<T>,
    balance: moves::Balance,
    /// No connection is accepted, because of a pause.
    has_accepting_stopped: bool,
    stop_by: Option<Instant>,
    access_changes_applied: u64,
}

impl<T: Transport> Worker<T> {
    /// The worker with this index.
    pub fn new(bus: Arc<Bus<T>>, index: usize, now: Instant) -> Self {
        Self {
            has_accepting_stopped: bus.lifecycle.is_paused(),
            context: Context { bus: bus.clone(), worker: index, now, actions: VecDeque::new() },
            bus,
            sessions: Slab::new(),
            router: Router::new(),
            control: Control::new(),
            delivery: Delivery::new(),
            release: MemoryRelease::default(),
            admission: Admission::new(),
            handshakes: Handshakes::default(),
            holds: HoldIndex::default(),
            lanes: AwakeLanes::default(),
            departures: Departures::new(),
            balance: moves::Balance::new(now),
            stop_by: None,
            access_changes_applied: 0,
        }
    }

    /// Begins a turn, and sets the time of its events.
    pub fn set_time(&mut self, now: Instant) {
        self.allow_for_stall(now);
        self.departures.begin_turn();
        self.context.now = now;
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action<T>> {
        self.context.actions.pop_front()
    }

    /// When [`handle_time`](Self::handle_time) is next needed. An idle worker has no deadline.
    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.clients_deadline(),
            (!self.departures.is_idle()).then_some(self.now()),
            self.delivery.deadline(),
            self.control.deadline(),
            self.release.deadline(),
            self.shutdown_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Whether the driver may accept a connection now.
    pub fn wants_connections(&self) -> bool {
        !self.has_accepting_stopped && !self.bus().lifecycle.is_stopping()
    }

    /// Takes a new connection.
    pub fn handle_accepted(
        &mut self,
        writer: &mut impl Writer<T>,
        transport: T,
        credentials: Credentials,
    ) {
        let connections_max = self.bus().settings.connections_max;
        match self.bus().registry.register(transport, credentials, connections_max) {
            Some(peer) => {
                self.bus().lifecycle.add_unfinished(1);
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

    /// Routes packets, and has written or queued every copy when it returns.
    pub fn handle_packets(&mut self, writer: &mut impl Writer<T>, packets: &[Received<'_>]) {
        let Self {
            bus,
            context,
            sessions,
            router,
            control,
            delivery,
            handshakes,
            balance,
            lanes,
            ..
        } = self;
        let last_values = &bus.last_values;
        let mut turn =
            Turn { packets, context, delivery, writer, last_values, snapshots_held: None };
        for (source, &Received { key, bytes }) in packets.iter().enumerate() {
            let session = &mut sessions[key];
            if session.stage != Stage::Open {
                handshakes.take_packet(&mut turn, session, bytes);
                if session.stage == Stage::Open {
                    presence::publish(&mut turn, router, &session.peer, None);
                }
                continue;
            }
            if bytes == BELL && session.peer.has_lane() {
                lanes.wake(key, turn.context.now);
                continue;
            }
            let mut cursor = router.begin(source, bytes);
            while let Some(diverted) = router.route(&mut turn, &mut cursor, session) {
                control.handle(&mut turn, router, session, diverted);
            }
            session.work += 1 + bytes.len() as u64 / 4096;
            if !std::mem::replace(&mut session.has_sent_frame, true) {
                balance.deal_out(turn.context, key, session);
            }
        }
        router.flush(&mut turn);
        drop(turn);
        control.end_turn();
        self.hold_congesting_senders();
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

    /// The transport of [`Action::AwaitRoom`] has room, or has closed.
    pub fn handle_room(&mut self, writer: &mut impl Writer<T>, key: usize) {
        if self.delivery.drain(&mut self.context, writer, key) {
            self.release.schedule(self.now());
        }
    }

    /// Another thread has left something for this one.
    pub fn handle_wake(&mut self, writer: &mut impl Writer<T>) {
        self.begin_shutdown_if_asked();
        let changes = self.bus().access.changes();
        if std::mem::replace(&mut self.access_changes_applied, changes) != changes {
            self.router.forget_routes();
            for (_, session) in &mut self.sessions {
                control::apply_rules(&self.context.bus, session);
            }
        }
        self.adopt_arrivals();
        self.follow_pause();
        self.release_relieved_senders();
        self.admit_newcomers(writer);
    }

    /// Does what has come due.
    pub fn handle_time(&mut self, writer: &mut impl Writer<T>) {
        while let Some(key) = self.handshakes.overdue(self.now()) {
            let (session, reason) = (&mut self.sessions[key], Reason::HandshakeTimeout);
            self.handshakes.refuse(&mut self.context, &mut self.delivery, session, reason);
        }
        self.review_overdue_holds();
        self.admit_newcomers(writer);
        self.departures.handle_time(&self.context.bus);
        self.delivery.handle_time(&mut self.context);
        self.control.handle_time(self.now());
        self.release.handle_time(&mut self.context);
    }

    fn bus(&self) -> &Bus<T> {
        &self.bus
    }

    fn index(&self) -> usize {
        self.context.worker
    }

    fn now(&self) -> Instant {
        self.context.now
    }

    fn keys(&self) -> Vec<usize> {
        self.sessions.iter().map(|(key, _)| key).collect()
    }

    fn act(&mut self, action: Action<T>) {
        self.context.actions.push_back(action);
    }

    fn admit_newcomers(&mut self, writer: &mut impl Writer<T>) {
        while let Some(session) = self.admission.admit(self.now()) {
            let max_message_size = self.bus().settings.message_bytes_max as u32;
            let greeting = Greeting { layout_version: LAYOUT_VERSION, max_message_size };
            let greeting = greeting.to_bytes().to_vec().into();
            self.delivery.answer(&mut self.context, writer, &session.peer, greeting);
            self.adopt(session);
        }
    }

    /// Takes a session that is new, or comes from another worker, a pause or another broker.
    fn adopt(&mut self, mut session: Session<T>) {
        session.unpark(self.now());
        // The rules may have changed while it was between workers.
        control::apply_rules(self.bus(), &mut session);
        session.peer.profile.lock().worker = self.index();
        // An inherited backlog has no drainer yet, and this broker's limit may be lower.
        self.delivery.with_outbox(&mut self.context, &session.peer, |_, _| ());
        self.delivery.enforce_total(&mut self.context);
        if self.stop_by.is_some() {
            session.peer.transport.shut_down_input();
        }
        let key = self.sessions.vacant_key();
        self.handshakes.follow(&session, key, self.context.bus.settings.handshake_timeout);
        self.sessions.insert(session);
        self.adopt_hold(key);
        self.continue_reading(key);
    }

    fn stop_reading(&mut self, key: usize) {
        stop_reading(&mut self.context, key, &mut self.sessions[key]);
    }

    /// Has a stopped session read again, here or on its next worker, unless it is held or the bus
    /// is pausing.
    fn continue_reading(&mut self, key: usize) {
        if self.sessions[key].reading != Reading::Stopped
            || self.bus().lifecycle.is_paused() && self.park(key)
        {
            return;
        }
        let is_stopping = self.bus().lifecycle.is_stopping();
        let session = &mut self.sessions[key];
        if session.hold.is_some() {
            return;
        }
        if let Some(worker) = session.moving_to.take().filter(|_| !is_stopping) {
            let session = self.sessions.remove(key);
            self.bus().workers[worker].arrivals.push(session);
            self.act(Action::Wake { worker });
        } else {
            session.reading = Reading::Active;
            let peer = session.peer.clone();
            // Its bell may have been heard already.
            if peer.has_lane() {
                self.lanes.wake(key, self.now());
            }
            self.act(Action::StartReading { key, peer });
        }
    }

    fn end_input(
        &mut self,
        writer: &mut impl Writer<T>,
        key: usize,
        error: Option<&std::io::Error>,
    ) {
        self.take_hold(key);
        let session = &mut self.sessions[key];
        session.reading = Reading::Ended;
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
        self.bus().lifecycle.finish_one();
        self.release.schedule(self.now());
        if peer.end_input() && self.index() != ACCEPTING_WORKER {
            self.act(Action::Wake { worker: ACCEPTING_WORKER });
        }
        self.admit_newcomers(writer);
        self.report_if_vacated();
    }

    /// `tell` is given the final reason while the connection still counts as open, so that a pause
    /// does not take effect before what it writes.
    fn close(&mut self, key: usize, reason: Reason, tell: impl FnOnce(&mut Self, Reason)) {
        let session = self.sessions.remove(key);
        let peer = &session.peer.clone();
        // At shutdown the whole table goes at once.
        if reason != Reason::Shutdown {
            self.departures.add(&self.context.bus, session);
        }
        let (reason, shed) = self.delivery.with_outbox(&mut self.context, peer, |outbox, _| {
            outbox.close(|shed| match reason {
                Reason::Shutdown => &mut shed.shutdown,
                _ => &mut shed.disconnected,
            });
            (outbox.cut_off.unwrap_or(reason), outbox.counts().shed)
        });
        tell(self, reason);
        self.bus().registry.retire(peer, reason);
        // Also ends any other worker's wait for room.
        peer.transport.shut_down();
        log_disconnection(peer, reason, &shed);
    }
}

fn stop_reading<T>(context: &mut Context<T>, key: usize, session: &mut Session<T>) {
    if session.reading == Reading::Active {
        session.reading = Reading::Stopping;
        context.actions.push_back(Action::StopReading { key });
    }
}
