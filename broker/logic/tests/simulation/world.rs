//! One run: settings, clients, workers and a clock, all moved by one seed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use fims_broker_logic::Placement;
use fims_broker_logic::{ACCEPTING_WORKER, Bus, Credentials, Settings, Worker, stats};

use crate::ages::AgeLimits;
use crate::audit::audit;
use crate::backlogs::{Backlogs, check_charge};
use crate::client::{Client, MESSAGE_BYTES_MAX};
use crate::driver::{FakeDriver, FakeSocket};
use crate::interest::Repertoire;
use crate::model::{Model, Promises};
use crate::reader::{check_lag, check_unread};
use crate::store::Retention;
use crate::takeover::{Consequence, Takeovers};

const STEPS: usize = 3000;
const CLIENTS_OPEN_MAX: usize = 7;

/// Longer than the handshake's time-out and a newcomer's wait.
const STALL: Duration = Duration::from_secs(2);

/// How often each thing worth reaching was reached.
pub type Coverage = BTreeMap<&'static str, u64>;

pub struct World {
    rng: Rng,
    settings: Settings,
    repertoire: Repertoire,
    bus: Arc<Bus<FakeSocket>>,
    drivers: Vec<FakeDriver>,
    wakes: Vec<bool>,
    clients: Vec<Client>,
    unaccepted: VecDeque<usize>,
    model: Model,
    /// Absent where they can grow too long to be looked into at every step.
    backlogs: Option<Backlogs>,
    /// The step at which the broker stops running for a while.
    stall_at: Option<usize>,
    started: Instant,
    now: Instant,
    tick: Duration,
    next_id: u64,
    /// What was counted exactly as unread and as expired.
    counted: [u64; 2],
    takeovers: Option<Takeovers>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (never, plenty) = (Duration::from_secs(86_400), 1 << 30);
        // A slow clock never reaches the limit of a newcomer's wait; a fast one lets connections move.
        let (tick, is_slow) = [(100, true), (5000, false)][rng.usize(..2)];
        let tick = Duration::from_micros(tick);
        let repertoire =
            [Repertoire::Plain, Repertoire::Plain, Repertoire::Extended, Repertoire::All]
                [rng.usize(..4)];
        // Each list below begins with a value under which nothing is shed.
        let choices = |all| if repertoire == Repertoire::All { ..1 } else { ..all };
        let mut age_max = || [None, None, Some(tick * 5), Some(tick * 100)][rng.usize(choices(4))];
        let ages = AgeLimits { pubs: age_max(), commands: age_max() };
        let now = Instant::now();
        let settings = Settings {
            epoch: Some(now),
            workers: rng.usize(1..=4),
            placement: if rng.bool() { Placement::Spread } else { Placement::Adaptive },
            message_bytes_max: MESSAGE_BYTES_MAX,
            backlog_bytes: [plenty, 0, 600, 3000][rng.usize(choices(4))],
            total_backlog_bytes: [plenty, plenty, 12_000][rng.usize(choices(3))],
            connections_max: 1000,
            lanes_max: [0, 2, 100][rng.usize(..3)],
            handshake_timeout: if is_slow { STALL / 2 } else { never },
            hold_timeout: [Duration::from_millis(5), never][rng.usize(..2)],
            pub_age_max: ages.pubs,
            command_age_max: ages.commands,
        };
        let promises = Promises {
            backlogs_never_fill: settings.backlog_bytes == plenty
                && settings.total_backlog_bytes == plenty,
            holds_never_expire: settings.hold_timeout == never
                && settings.total_backlog_bytes == plenty,
            admission_never_expires: is_slow,
        };
        let retention = match repertoire {
            Repertoire::Plain => Retention::default(),
            _ => Retention::random(&mut rng),
        };
        let bus = new_bus(settings, retention);
        Self {
            drivers: start_workers(&bus, settings, now, &mut rng),
            model: Model::new(promises, ages, retention, now),
            backlogs: (!promises.backlogs_never_fill).then(Backlogs::default),
            stall_at: is_slow.then(|| rng.usize(..2 * STEPS)),
            takeovers: None,
            wakes: vec![false; settings.workers],
            clients: Vec::new(),
            unaccepted: VecDeque::new(),
            started: now,
            next_id: 0,
            counted: [0; 2],
            rng,
            settings,
            repertoire,
            bus,
            now,
            tick,
        }
    }

    pub fn with_takeovers(seed: u64) -> Self {
        let world = Self::new(seed);
        let takeovers = Takeovers::new(seed, world.settings, world.model.store.retention);
        Self { takeovers: Some(takeovers), ..world }
    }

    pub fn run(mut self) -> Coverage {
        let (mut most_workers_in_use, mut saved_by_sharing) = (0, 0);
        for step in 0..STEPS {
            if self.stall_at == Some(step) {
                (self.now, self.started) = (self.now + STALL, self.started + STALL);
            }
            match self.rng.usize(..100) {
                0..3 => self.connect(),
                3..45 => self.let_a_client_act(),
                _ => self.let_a_worker_turn(true),
            }
            self.advance_takeover();
            if step % 200 == 0 {
                most_workers_in_use = most_workers_in_use.max(self.check_counters());
                saved_by_sharing += check_charge(&self.bus, &self.clients);
            }
        }
        let carried = self.takeovers.take().map(|takeovers| takeovers.coverage);
        self.shut_down();
        let stats = stats(&self.bus, Instant::now());
        let audited = audit(&self.model, &self.clients, &stats, &self.settings);
        let shed = stats.outbound.shed;
        let is_adaptive = self.settings.placement == Placement::Adaptive;
        let lanes = self.clients.iter().filter(|one| one.wire.borrow().lane.is_some()).count();
        let mut coverage = Coverage::from([
            ("written", stats.outbound.written),
            ("shed: backlog full", shed.backlog_full),
            ("shed: total full", shed.total_backlog_full),
            ("shed: pub too old", shed.pub_too_old),
            ("shed: command too old", shed.command_too_old),
            ("shed: timed out", shed.timed_out),
            ("left unread", self.counted[0]),
            ("expired in a lane", self.counted[1]),
            ("outlasted a newer pub", self.backlogs.map_or(0, |backlogs| backlogs.outlasted)),
            ("bytes saved by sharing", saved_by_sharing),
            ("shed: oversized", shed.oversized),
            ("shed: disconnected", shed.disconnected),
            ("shed: shutdown", shed.shutdown),
            ("cut off", stats.disconnects.get("unread-answers").copied().unwrap_or(0)),
            ("resets", stats.disconnects.get("socket-error").copied().unwrap_or(0)),
            ("lanes", lanes as u64),
            ("lanes spoilt", stats.disconnects.get("bad-lane").copied().unwrap_or(0)),
            ("shortages", self.drivers.iter().map(|driver| driver.writer.shortages).sum()),
            ("forwards", self.drivers.iter().map(|driver| driver.writer.forwards).sum()),
            ("holds", if self.settings.workers == 1 { self.drivers[0].stops } else { 0 }),
            ("adaptive moves", u64::from(is_adaptive && most_workers_in_use > 1)),
        ]);
        self.drivers.drain(..).for_each(drop);
        drop(self.bus);
        let is_released = |client: &Client| client.wire.borrow().descriptors == 0;
        assert!(self.clients.iter().all(is_released), "a socket was leaked");
        coverage.extend(carried.into_iter().flatten().chain(audited).chain(self.model.coverage));
        coverage
    }

    fn advance_takeover(&mut self) {
        let Some(takeovers) = &mut self.takeovers else { return };
        match takeovers.step(&self.bus, self.now) {
            Consequence::Nothing => return,
            Consequence::WakeAll => {}
            Consequence::Replace(bus, settings, import) => {
                self.bus.request_stop();
                for mut driver in self.drivers.drain(..) {
                    driver.worker.handle_wake(&mut driver.writer);
                    assert!(driver.worker.is_done());
                    driver.worker.finish();
                }
                self.drivers = start_workers(&bus, settings, self.now, &mut self.rng);
                // A worker reports the processor time since its own start.
                (self.bus, self.settings, self.started) = (bus, settings, self.now);
                import.commit();
            }
        }
        self.wakes = vec![true; self.drivers.len()];
    }

    fn connect(&mut self) {
        if self.clients.iter().filter(|client| !client.has_closed).count() < CLIENTS_OPEN_MAX {
            let (index, wants_lane) = (self.clients.len(), self.rng.bool());
            let client = Client::new(index, wants_lane, self.repertoire, &mut self.rng);
            self.model.connect(
                client.dialect,
                (0..self.clients.len()).filter(|&index| self.clients[index].has_closed).collect(),
            );
            self.unaccepted.push_back(index);
            self.clients.push(client);
        }
    }

    fn let_a_client_act(&mut self) {
        let mut open: Vec<_> =
            self.clients.iter_mut().filter(|client| !client.has_closed).collect();
        let Some(client) = self.rng.choice(open.iter_mut()) else { return };
        if self.rng.u8(..100) < client.diligence {
            let mut wire = client.wire.borrow_mut();
            let count = self.rng.usize(..=wire.to_client.len());
            wire.read(count, client.dialect, (&self.settings, self.now), &mut self.rng);
        }
        if self.rng.usize(..80) == 0 {
            client.close()
        } else {
            client.act(&mut self.rng, &mut self.next_id, (&self.settings, self.now))
        }
    }

    fn let_a_worker_turn(&mut self, is_running: bool) {
        self.now += self.tick;
        let index = self.rng.usize(..self.drivers.len());
        let (driver, peers) = (&mut self.drivers[index], self.bus.registry.peers());
        driver.set_time(self.now);
        self.model.now = self.now;
        driver.complete_reads(&mut self.rng, is_running);
        driver.dispatch(&mut self.rng, &mut self.model);
        driver.read_lanes(&mut self.rng, &mut self.model);
        driver.fire_watches(&mut self.rng);
        if self.rng.bool() && std::mem::take(&mut self.wakes[index]) {
            driver.worker.handle_wake(&mut driver.writer);
        }
        if driver.worker.deadline().is_some_and(|deadline| deadline <= self.now) {
            driver.worker.handle_time(&mut driver.writer);
        }
        if index == ACCEPTING_WORKER
            && driver.worker.wants_connections()
            && let Some(client) = self.unaccepted.pop_front()
        {
            let socket = FakeSocket::open(&self.clients[client].wire);
            driver.worker.handle_accepted(&mut driver.writer, socket, Credentials::default());
        }
        if driver.worker.wants_load() {
            // The first worker is flat out for two seconds in three, and the others are idle.
            let elapsed = (self.now - self.started).as_millis() as u64;
            let busy = elapsed / 3000 * 2000 + (elapsed % 3000).min(2000);
            driver.worker.handle_load(Duration::from_millis(if index == ACCEPTING_WORKER {
                busy
            } else {
                0
            }));
        }
        driver.carry_out_actions(&mut self.wakes);
        for peer in peers.iter().filter(|peer| peer.outbox.lock().is_retired) {
            let [unread, expired] = check_unread(peer);
            self.counted = [self.counted[0] + unread, self.counted[1] + expired];
        }
        if let Some(backlogs) = self.backlogs.as_mut().filter(|_| is_running) {
            backlogs.check_order(&self.bus, &self.clients, &self.model);
        }
    }

    /// Gives the number of workers in use.
    fn check_counters(&self) -> usize {
        self.bus.registry.peers().iter().for_each(|peer| check_lag(peer, self.now));
        let stats = stats(&self.bus, Instant::now());
        assert!(stats.last_values.adds_up());
        assert!(stats.clients.iter().filter(|one| one.has_lane).count() <= self.settings.lanes_max);
        assert!(
            stats
                .clients
                .iter()
                .all(|client| client.inbound.adds_up() && client.outbound.adds_up())
        );
        stats
            .clients
            .iter()
            .map(|client| client.worker)
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    }

    /// Diligent clients read to the end, and the others not at all.
    fn shut_down(&mut self) {
        self.bus.request_stop();
        self.model.stopping_since = Some(self.now);
        for driver in &mut self.drivers {
            driver.writer.shortage_percent = 0;
            driver.set_time(self.now);
            driver.worker.handle_wake(&mut driver.writer);
            driver.carry_out_actions(&mut self.wakes);
        }
        self.tick = Duration::from_micros(500);
        while !self.drivers.iter().all(|driver| driver.worker.is_done()) {
            for client in self.clients.iter().filter(|it| it.diligence == 100 && !it.has_closed) {
                let mut wire = client.wire.borrow_mut();
                (wire.capacity, wire.has_passed_descriptor) = (usize::MAX, true);
                let packets = wire.to_client.len();
                wire.read(packets, client.dialect, (&self.settings, self.now), &mut self.rng);
            }
            self.let_a_worker_turn(false);
        }
        for client in &mut self.clients {
            client.was_cut_off = client.wire.borrow().is_output_shut && !client.has_closed;
        }
        for (index, driver) in self.drivers.iter_mut().enumerate() {
            std::mem::replace(&mut driver.worker, Worker::new(self.bus.clone(), index, self.now))
                .finish();
        }
    }
}

#[expect(clippy::arc_with_non_send_sync, reason = "one thread plays every worker")]
pub fn new_bus(settings: Settings, retention: Retention) -> Arc<Bus<FakeSocket>> {
    Arc::new(Bus { last_values: retention.for_broker(), ..Bus::new(settings) })
}

fn start_workers(
    bus: &Arc<Bus<FakeSocket>>,
    settings: Settings,
    now: Instant,
    rng: &mut Rng,
) -> Vec<FakeDriver> {
    let start =
        |index| FakeDriver::new(Worker::new(bus.clone(), index, now), MESSAGE_BYTES_MAX + 1, rng);
    (0..settings.workers).map(start).collect()
}
