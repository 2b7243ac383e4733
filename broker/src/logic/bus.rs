//! What the workers share.
//!
//! Locks are taken in this order, and never two outboxes at once: the parking place, the
//! table's editor or the registry, then one peer's outbox or profile.

mod pause;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use fims_wire::stats::{Io, Stats};
use fims_wire::{Dialect, legacy};
use slab::Slab;

use self::pause::Parking;
use super::access::Permit;
use super::handover::record::Totals;
use super::peer::{Credentials, Peer, Reason};
use super::session::Session;
use super::sync::{AtomicBool, AtomicUsize, Mutex, Ordering, Snapshot, snapshot_of};
use super::table::Table;
use super::unheard::Unheard;
use crate::{AccessRules, Config, Placement};

/// The settings that the logic follows. [`Config`] describes them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Rules {
    pub workers: usize,
    pub placement: Placement,
    pub message_bytes_max: usize,
    pub backlog_bytes: usize,
    pub total_backlog_bytes: usize,
    pub connections_max: usize,
    pub handshake_timeout: Duration,
    pub hold_timeout: Duration,
}

impl From<&Config> for Rules {
    fn from(config: &Config) -> Self {
        Self {
            workers: config.workers,
            placement: config.placement,
            message_bytes_max: config.max_message_size,
            backlog_bytes: config.backlog_bytes,
            total_backlog_bytes: config.total_backlog_bytes,
            connections_max: config.max_connections,
            handshake_timeout: config.handshake_timeout,
            hold_timeout: config.hold_timeout,
        }
    }
}

/// One subscription in the table.
pub struct Subscriber<S> {
    pub peer: Arc<Peer<S>>,
    pub dialect: Dialect,
    pub pub_only: bool,
}

impl<S> Clone for Subscriber<S> {
    fn clone(&self) -> Self {
        Self { peer: self.peer.clone(), ..*self }
    }
}

/// What others may send to one worker or ask of it.
pub struct Desk<S> {
    pub arrivals: SegQueue<Session<S>>,
    /// The share of a core that it last used, and when.
    pub load: Mutex<Option<(f32, Instant)>>,
    io: Mutex<Io>,
}

struct Registry<S> {
    open: Slab<Arc<Peer<S>>>,
    last_id: u64,
    /// The totals of the connections that have ended.
    retired: Stats,
}

/// One broker's shared state.
pub struct Bus<S> {
    pub(crate) rules: Rules,
    pub(super) legacy_key: Option<legacy::Key>,
    pub(super) unheard: Mutex<Unheard>,
    /// With a count of its changes.
    access: Mutex<(u64, Option<AccessRules>)>,
    pub(super) table: Snapshot<Table<Subscriber<S>>>,
    /// Held from reading the table to publishing its successor.
    pub(super) table_editor: Mutex<()>,
    pub(super) desks: Vec<CachePadded<Desk<S>>>,
    pub(super) backlog_bytes: CachePadded<AtomicUsize>,
    /// Connections that are still being read, plus backlogs that are still being drained.
    pub(super) unfinished: CachePadded<AtomicUsize>,
    registry: Mutex<Registry<S>>,
    pub(super) parking: Mutex<Parking<S>>,
    /// As the parking place has it, readable without its lock.
    is_paused: AtomicBool,
    is_stopping: AtomicBool,
}

impl<S> Bus<S> {
    /// A bus with no clients.
    pub fn new(rules: Rules) -> Self {
        let desk = || Desk {
            arrivals: SegQueue::new(),
            load: Mutex::new(None),
            io: Mutex::new(Io::default()),
        };
        Self {
            rules,
            legacy_key: None,
            unheard: Mutex::new(Unheard::default()),
            access: Mutex::new((0, None)),
            table: snapshot_of(Table::default()),
            table_editor: Mutex::new(()),
            desks: (0..rules.workers).map(|_| desk().into()).collect(),
            backlog_bytes: AtomicUsize::new(0).into(),
            unfinished: AtomicUsize::new(0).into(),
            registry: Mutex::new(Registry {
                open: Slab::new(),
                last_id: 0,
                retired: Stats::default(),
            }),
            parking: Mutex::new(Parking::new()),
            is_paused: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// With a key, subscription lists and the answers to them are encrypted as the original does.
    #[must_use]
    pub fn with_legacy_key(self, legacy_key: Option<legacy::Key>) -> Self {
        Self { legacy_key, ..self }
    }

    /// Replaces the access rules. The caller wakes the workers, which apply them to open connections.
    pub fn set_access(&self, rules: Option<AccessRules>) {
        let mut access = self.access.lock();
        *access = (access.0 + 1, rules);
    }

    pub(super) fn access_changes(&self) -> u64 {
        self.access.lock().0
    }

    pub(super) fn permit(&self, credentials: Credentials) -> Option<Permit> {
        self.access.lock().1.as_ref().map(|rules| Permit::new(&rules.0, credentials))
    }

    /// Whether the shutdown has begun.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Acquire)
    }

    /// Adds to what a worker's driver has moved.
    pub fn count_io(&self, worker: usize, moved: Io) {
        *self.desks[worker].io.lock() += moved;
    }

    /// The counters. Each client's add up, and so their sum does.
    pub fn stats(&self, now: Instant) -> Stats {
        let registry = self.registry.lock();
        let mut stats = registry.retired.clone();
        stats.clients = registry.open.iter().map(|(_, peer)| peer.stats()).collect();
        drop(registry);
        stats.unheard = self.unheard.lock().report(now);
        stats.backlog_bytes_max = self.rules.backlog_bytes as u64;
        stats.clients.sort_unstable_by_key(|client| client.id);
        for client in &stats.clients {
            stats.inbound += client.inbound;
            stats.outbound += client.outbound;
        }
        for desk in &self.desks {
            stats.io += *desk.io.lock();
        }
        stats
    }

    /// Makes a peer of the socket, or closes it if the connection limit is reached.
    pub(super) fn register(&self, socket: S, credentials: Credentials) -> Option<Arc<Peer<S>>> {
        let mut registry = self.registry.lock();
        if registry.open.len() >= self.rules.connections_max {
            registry.count_disconnect(Reason::TooManyConnections);
            return None;
        }
        registry.last_id += 1;
        let id = registry.last_id;
        self.unfinished.fetch_add(1, Ordering::AcqRel);
        Some(registry.insert(socket, credentials, id))
    }

    /// Makes a peer of a predecessor's connection, whatever the limit.
    pub(super) fn enrol(&self, socket: S, credentials: Credentials, id: u64) -> Arc<Peer<S>> {
        self.registry.lock().insert(socket, credentials, id)
    }

    /// Undoes [`enrol`](Self::enrol).
    pub(super) fn forget(&self, peer: &Peer<S>) {
        self.registry.lock().open.remove(peer.slot);
    }

    /// The open connections, oldest first.
    pub(super) fn peers(&self) -> Vec<Arc<Peer<S>>> {
        let mut peers: Vec<_> =
            self.registry.lock().open.iter().map(|(_, peer)| peer.clone()).collect();
        peers.sort_unstable_by_key(|peer| peer.id);
        peers
    }

    pub(super) fn totals(&self, now: Instant) -> Totals {
        let registry = self.registry.lock();
        let (last_id, mut counters) = (registry.last_id, registry.retired.clone());
        drop(registry);
        self.desks.iter().for_each(|desk| counters.io += *desk.io.lock());
        Totals { last_id, counters, unheard: self.unheard.lock().to_records(now) }
    }

    pub(super) fn restore_totals(&self, totals: Totals, now: Instant) {
        *self.unheard.lock() = Unheard::from_records(totals.unheard, now);
        let mut registry = self.registry.lock();
        (registry.last_id, registry.retired) = (totals.last_id, totals.counters);
    }

    /// Moves a closed peer's counts into the totals, in one step as [`stats`](Self::stats) sees it.
    pub(super) fn retire(&self, peer: &Peer<S>, reason: Reason) {
        let mut registry = self.registry.lock();
        registry.retired.inbound += peer.profile.lock().inbound;
        let mut outbox = peer.outbox.lock();
        outbox.is_retired = true;
        registry.retired.outbound += outbox.counts();
        registry.count_disconnect(reason);
        registry.open.remove(peer.slot);
    }

    /// Counts frames that a worker matched to a peer just as it retired.
    pub(super) fn count_too_late(&self, frames: u64) {
        let totals = &mut self.registry.lock().retired.outbound;
        totals.deliveries += frames;
        totals.shed.disconnected += frames;
    }

    /// The peers that have a backlog, with its size.
    pub(super) fn backlogs(&self) -> Vec<(usize, Arc<Peer<S>>)> {
        let registry = self.registry.lock();
        let sized = registry
            .open
            .iter()
            .map(|(_, peer)| (peer.backlog_bytes.load(Ordering::Relaxed), peer));
        sized.filter(|&(bytes, _)| bytes > 0).map(|(bytes, peer)| (bytes, peer.clone())).collect()
    }
}

impl<S> Registry<S> {
    fn insert(&mut self, socket: S, credentials: Credentials, id: u64) -> Arc<Peer<S>> {
        let entry = self.open.vacant_entry();
        let peer = Peer::new(socket, credentials, id, entry.key());
        entry.insert(Arc::new(peer)).clone()
    }

    fn count_disconnect(&mut self, reason: Reason) {
        *self.retired.disconnects.entry(reason.name().to_owned()).or_default() += 1;
    }
}
