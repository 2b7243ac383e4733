//! One worker's turn: each event from its driver goes to the part that deals with it.

mod admission;
mod departures;
mod descriptors;
mod handshakes;
mod holds;
mod lanes;
mod moves;
mod pause;
mod placement;
mod presence;
mod sessions;
mod shutdown;
mod stalls;
mod users;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fims_wire::extension::BELL;
use slab::Slab;

use self::admission::Admission;
use self::departures::Departures;
use self::descriptors::Descriptors;
use self::handshakes::Handshakes;
use self::holds::Holds;
use self::lanes::AwakeLanes;
use self::users::Users;
use super::bus::{Action, Bus, Context};
use super::control::{self, Control};
use super::delivery::{Delivery, MemoryRelease, REVIEW_INTERVAL};
use super::peer::Session;
use super::routing::{Router, Turn};
use super::types::{Reason, Received, Stage, Transport, Writer};

/// Whether packets may have overtaken others in their sender's lane.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Socket,
    InOrder,
}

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
    holds: Holds,
    lanes: AwakeLanes,
    descriptors: Descriptors,
    users: Users,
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
            holds: Holds::default(),
            lanes: AwakeLanes::default(),
            descriptors: Descriptors::default(),
            users: Users::default(),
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
            self.delivery.deadline(self.now()),
            self.control.deadline(),
            self.release.deadline(),
            self.users.next_look,
            self.shutdown_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Routes packets, and has written or queued every copy when it returns.
    pub fn handle_packets(&mut self, writer: &mut impl Writer<T>, mut packets: &[Received<'_>]) {
        while let Some(place) = self.route(writer, packets, Source::Socket) {
            self.route_after_lane(writer, packets[place]);
            self.sessions[packets[place].key]
                .peer
                .transport
                .lane()
                .inspect(|it| it.note_socket_packet_routed());
            packets = &packets[place + 1..];
        }
    }

    /// Stops at a packet that must follow what is in its sender's lane, and gives its place.
    fn route(
        &mut self,
        writer: &mut impl Writer<T>,
        packets: &[Received<'_>],
        from: Source,
    ) -> Option<usize> {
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
            users,
            ..
        } = self;
        let last_values = &bus.last_values;
        let mut turn =
            Turn { packets, context, delivery, writer, last_values, snapshots_held: None };
        let mut stopped_at = None;
        for (source, &Received { key, bytes }) in packets.iter().enumerate() {
            let session = &mut sessions[key];
            if session.stage != Stage::Open {
                handshakes.take_packet(&mut turn, session, bytes);
                if session.stage == Stage::Open {
                    presence::publish(&mut turn, router, &session.peer, None);
                }
                continue;
            }
            if from == Source::Socket && session.peer.has_lane() {
                if bytes != BELL {
                    stopped_at = Some(source);
                    break;
                }
                let now = turn.context.now;
                lanes.wake(key, now);
                // A review goes on for as long as the lane is used, so this is often enough.
                if session.review_asked_at.is_none_or(|at| now >= at + REVIEW_INTERVAL) {
                    session.review_asked_at = Some(now);
                    turn.delivery
                        .with_outbox(turn.context, &session.peer, |it, _| it.ask_for_review());
                }
                continue;
            }
            let mut cursor = router.begin(source, bytes);
            while let Some(diverted) = router.route(&mut turn, &mut cursor, session) {
                control.handle(&mut turn, router, session, diverted);
                if std::mem::take(&mut control.have_users_changed) {
                    users.follow(session, turn.context.now);
                    users::look_for_user(&mut turn, router, session);
                }
            }
            session.note_work(bytes.len());
            if !std::mem::replace(&mut session.has_sent_frame, true) {
                balance.deal_out(turn.context, key, session);
            }
        }
        router.flush(&mut turn);
        drop(turn);
        control.end_turn();
        while let Some((key, subscriber)) = self.router.congestion.pop() {
            // A shutdown must read all that was sent, which is no more than the sockets contain.
            if self.stop_by.is_none() {
                self.holds.hold(&self.context, (key, &mut self.sessions[key]), subscriber);
            }
            if self.sessions[key].hold.is_some() {
                self.stop_reading(key);
            }
        }
        stopped_at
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
        let changes = self.bus.access.changes();
        if std::mem::replace(&mut self.access_changes_applied, changes) != changes {
            self.router.forget_routes();
            for (_, session) in &mut self.sessions {
                control::apply_rules(&mut self.context, &mut self.delivery, session);
            }
        }
        self.adopt_arrivals();
        self.await_new_descriptors();
        self.follow_pause();
        let mut released = self.holds.release_relieved(&self.context, &mut self.sessions);
        if self.stop_by.is_some() {
            released.extend(self.holds.release_all(&mut self.sessions));
        }
        released.into_iter().for_each(|key| self.continue_reading(key));
        self.admit_newcomers(writer);
    }

    /// Does what has come due.
    pub fn handle_time(&mut self, writer: &mut impl Writer<T>) {
        while let Some(key) = self.handshakes.overdue(self.now()) {
            let (session, reason) = (&mut self.sessions[key], Reason::HandshakeTimeout);
            self.handshakes.refuse(&mut self.context, &mut self.delivery, session, reason);
        }
        for key in
            self.holds.release_overdue(&mut self.context, &mut self.delivery, &mut self.sessions)
        {
            self.continue_reading(key);
        }
        self.admit_newcomers(writer);
        self.look_for_users(writer);
        self.departures.handle_time(&self.context.bus);
        self.delivery.handle_time(&mut self.context, writer);
        self.control.handle_time(self.now());
        self.release.handle_time(&mut self.context);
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
}
