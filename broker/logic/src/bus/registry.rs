//! The open connections, and the totals of those that have ended. Both are under one lock, so that
//! a client's counts are in exactly one of them for whoever adds them up.

use std::sync::Arc;

use fims_wire::stats::Stats;
use slab::Slab;

use crate::peer::Peer;
use crate::types::sync::Mutex;
use crate::types::{Credentials, Reason, Transport};

pub struct Registry<T>(Mutex<State<T>>);

struct State<T> {
    open: Slab<Arc<Peer<T>>>,
    /// How many of them have a lane, or are about to.
    lanes: usize,
    last_id: u64,
    retired: Stats,
}

impl<T> Registry<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State {
            open: Slab::new(),
            lanes: 0,
            last_id: 0,
            retired: Stats::default(),
        }))
    }

    /// Makes a peer of a new connection, or closes it if `connections_max` are open.
    pub fn register(
        &self,
        transport: T,
        credentials: Credentials,
        connections_max: usize,
    ) -> Option<Arc<Peer<T>>> {
        let mut state = self.0.lock();
        if state.open.len() >= connections_max {
            state.count_disconnect(Reason::TooManyConnections);
            return None;
        }
        state.last_id += 1;
        let id = state.last_id;
        Some(state.insert(transport, credentials, id))
    }

    /// Counts frames that a worker matched to a peer just as it retired.
    pub fn count_too_late(&self, frames: u64) {
        let totals = &mut self.0.lock().retired.outbound;
        totals.deliveries += frames;
        totals.shed.disconnected += frames;
    }

    pub fn open_count(&self) -> usize {
        self.0.lock().open.len()
    }

    /// The open connections, oldest first.
    pub fn peers(&self) -> Vec<Arc<Peer<T>>> {
        let mut peers = self.select(|peer| Some(peer.clone()));
        peers.sort_unstable_by_key(|peer| peer.id);
        peers
    }

    /// What `pick` makes of each open connection, in no order.
    pub fn select<U>(&self, pick: impl Fn(&Arc<Peer<T>>) -> Option<U>) -> Vec<U> {
        self.0.lock().open.iter().filter_map(|(_, peer)| pick(peer)).collect()
    }

    /// The totals of the connections that have ended, and a description of each of the others.
    pub fn snapshot<U>(&self, describe: impl Fn(&Peer<T>) -> U) -> (Stats, Vec<U>) {
        let state = self.0.lock();
        (state.retired.clone(), state.open.iter().map(|(_, peer)| describe(peer)).collect())
    }

    /// The last id given out, and the totals of the connections that have ended.
    pub fn history(&self) -> (u64, Stats) {
        let state = self.0.lock();
        (state.last_id, state.retired.clone())
    }

    pub fn restore_history(&self, last_id: u64, retired: Stats) {
        let mut state = self.0.lock();
        (state.last_id, state.retired) = (last_id, retired);
    }
}

impl<T: Transport> Registry<T> {
    /// Makes a peer of a predecessor's connection, whatever the limits.
    pub fn inherit(&self, transport: T, credentials: Credentials, id: u64) -> Arc<Peer<T>> {
        let mut state = self.0.lock();
        state.lanes += usize::from(transport.lane().is_some());
        state.insert(transport, credentials, id)
    }

    /// Undoes [`inherit`](Self::inherit).
    pub fn forget(&self, peer: &Peer<T>) {
        self.0.lock().remove(peer);
    }

    /// Moves a closed peer's counts into the totals.
    pub fn retire(&self, peer: &Peer<T>, reason: Reason) {
        let mut state = self.0.lock();
        state.retired.inbound += peer.profile.lock().inbound;
        let mut outbox = peer.outbox.lock();
        outbox.is_retired = true;
        state.retired.outbound += outbox.counts();
        state.count_disconnect(reason);
        state.remove(peer);
    }

    /// Counts a lane that is about to be opened, unless `lanes_max` are.
    pub fn reserve_lane(&self, lanes_max: usize) -> bool {
        let mut state = self.0.lock();
        let has_room = state.lanes < lanes_max;
        state.lanes += usize::from(has_room);
        has_room
    }

    /// For a lane that could not be opened after all.
    pub fn cancel_lane(&self) {
        self.0.lock().lanes -= 1;
    }
}

impl<T: Transport> State<T> {
    fn remove(&mut self, peer: &Peer<T>) {
        self.lanes -= usize::from(peer.has_lane());
        self.open.remove(peer.index);
    }
}

impl<T> State<T> {
    fn insert(&mut self, transport: T, credentials: Credentials, id: u64) -> Arc<Peer<T>> {
        let entry = self.open.vacant_entry();
        let peer = Peer::new(transport, credentials, id, entry.key());
        entry.insert(Arc::new(peer)).clone()
    }

    fn count_disconnect(&mut self, reason: Reason) {
        *self.retired.disconnects.entry(reason.name().to_owned()).or_default() += 1;
    }
}
