//! The old broker's side: a bus as records. It changes nothing, so it can be given up at any point.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::last_values;
use super::round::{Mark, Round};
use crate::bus::Bus;
use crate::peer::{Peer, Session};
use crate::types::record::{ConnectionState, Hello, Hold, Record, Totals};
use crate::types::{Credentials, Subscriptions, Transport};

/// Where records go.
pub trait Sink<T> {
    /// Takes a record, the raw bytes that follow it, and the transport that comes with it.
    fn put(&mut self, record: Record, raw: &[&[u8]], transport: Option<&T>) -> io::Result<()>;
}

/// What the new broker has of one connection.
#[derive(Default)]
struct Copied {
    is_open: bool,
    has_lane: bool,
    has_descriptor: bool,
    subscriptions: Subscriptions,
    backlog: Mark,
}

/// Remembers what has been sent.
pub struct Export {
    skips_unknown_fields: bool,
    copied: BTreeMap<u64, Copied>,
    last_values: last_values::Sent,
}

impl Export {
    /// For the new broker that has said this.
    pub fn new(hello: &Hello) -> Self {
        Self {
            skips_unknown_fields: hello.skips_unknown_fields,
            copied: BTreeMap::new(),
            last_values: last_values::Sent::new(hello),
        }
    }

    /// Sends what has changed since the last round. The bus may be running.
    pub fn copy<T: Transport>(
        &mut self,
        bus: &Bus<T>,
        now: Instant,
        sink: &mut impl Sink<T>,
    ) -> io::Result<()> {
        self.copy_changes(bus, now, sink)?;
        sink.put(Record::Copied, &[], None)
    }

    /// The last round, once the bus [is at rest](super::is_at_rest).
    pub fn finish<T: Transport>(
        mut self,
        bus: &Bus<T>,
        now: Instant,
        sink: &mut impl Sink<T>,
    ) -> io::Result<()> {
        for peer in self.copy_changes(bus, now, sink)? {
            let answers = peer.outbox.lock().backlog().answers();
            for (before, answer) in answers {
                let (grants, size) = (answer.grants.to_list(), answer.bytes.len() as u32);
                let has_allowance = answer.allowance.is_some();
                let (id, snapshot) =
                    (peer.id, answer.snapshot.as_deref().map(|it| self.last_values.describe(it)));
                let record = Record::Answer { id, before, grants, size, has_allowance, snapshot };
                sink.put(record, &[&answer.bytes], None)?;
            }
        }
        // Described first, since the lock must not wait for the sink.
        let parked = bus.lifecycle.parked.lock();
        let ungreeted = (parked.newcomers.iter())
            .map(|newcomer| ConnectionState { stage: None, ..describe(newcomer, now) });
        let connections: Vec<_> =
            parked.sessions.iter().map(|session| describe(session, now)).chain(ungreeted).collect();
        drop(parked);
        for mut connection in connections {
            if !self.skips_unknown_fields {
                connection.output.omit_newer_fields();
            }
            sink.put(Record::Connection(connection.into()), &[], None)?;
        }
        let mut totals = totals(bus, now);
        if !self.skips_unknown_fields {
            totals.counters.outbound.omit_newer_fields();
        }
        sink.put(Record::Totals(totals.into()), &[], None)
    }

    /// Gives the open connections.
    fn copy_changes<T: Transport>(
        &mut self,
        bus: &Bus<T>,
        now: Instant,
        sink: &mut impl Sink<T>,
    ) -> io::Result<Vec<Arc<Peer<T>>>> {
        let peers = bus.registry.peers();
        // One that has gained a lane or a descriptor since is sent anew.
        let is_outdated = |(&id, copied): (&u64, &Copied)| {
            let place = peers.binary_search_by_key(&id, |peer| peer.id);
            let had = (copied.has_lane, copied.has_descriptor);
            (!place.is_ok_and(|place| what_it_has(&peers[place]) == had)).then_some(id)
        };
        for id in self.copied.iter().filter_map(is_outdated).collect::<Vec<_>>() {
            self.copied.remove(&id);
            sink.put(Record::Closed { id }, &[], None)?;
        }
        let look_at = |peer: &Arc<Peer<T>>| {
            let mark = &mut self.copied.entry(peer.id).or_default().backlog;
            mark.advance(peer.outbox.lock().backlog_to_transfer())
        };
        let changes: Vec<_> = peers.iter().map(look_at).collect();
        let mut round = Round::new(now);
        for ((peer, change), copied) in peers.iter().zip(&changes).zip(self.copied.values_mut()) {
            if !std::mem::replace(&mut copied.is_open, true) {
                let Credentials { pid, uid, gid } = peer.credentials;
                let (has_lane, has_descriptor) = what_it_has(peer);
                (copied.has_lane, copied.has_descriptor) = (has_lane, has_descriptor);
                let opened =
                    Record::Opened { id: peer.id, pid, uid, gid, has_lane, has_descriptor };
                sink.put(opened, &[], Some(&peer.transport))?;
            }
            copied.update_subscriptions(peer, sink)?;
            round.send(peer.id, change, |record, raw| sink.put(record, raw, None))?;
        }
        let mut put = |record: Record, raw: &[&[u8]]| sink.put(record, raw, None);
        self.last_values.update_store(&bus.last_values, now, &mut put)?;
        let mut snapshots = Vec::new();
        peers
            .iter()
            .for_each(|it| snapshots.extend(it.outbox.lock().backlog().snapshots().cloned()));
        // Each then differs least from the one before it.
        snapshots.sort_unstable_by_key(|snapshot| snapshot.number);
        snapshots.iter().try_for_each(|it| self.last_values.add_snapshot(it, now, &mut put))?;
        Ok(peers)
    }
}

impl Copied {
    fn update_subscriptions<T>(
        &mut self,
        peer: &Peer<T>,
        sink: &mut impl Sink<T>,
    ) -> io::Result<()> {
        let subscriptions = peer.profile.lock().subscriptions.clone();
        if subscriptions == self.subscriptions {
            return Ok(());
        }
        // Read second, as it is settled before the first subscription.
        let dialect = peer.outbox.lock().dialect;
        let list = (&subscriptions).into();
        self.subscriptions = subscriptions;
        sink.put(Record::Subscribed { id: peer.id, dialect, list }, &[], None)
    }
}

/// Whether it has a lane, and whether a descriptor.
fn what_it_has<T: Transport>(peer: &Peer<T>) -> (bool, bool) {
    (peer.has_lane(), peer.transport.descriptor().is_some())
}

fn describe<T>(session: &Session<T>, now: Instant) -> ConnectionState {
    let peer = &session.peer;
    let output = peer.outbox.lock().describe(now);
    let now = session.parked_at.unwrap_or(now);
    let profile = peer.profile.lock();
    ConnectionState {
        id: peer.id,
        stage: Some(session.stage),
        name: peer.name().map(str::to_owned),
        age_ms: now.saturating_duration_since(session.opened_at).as_millis() as u64,
        worker: profile.worker,
        has_sent_frame: session.has_sent_frame,
        dialect: session.dialect,
        features: peer.features().to_list(),
        asked: (session.asked != session.subscriptions).then(|| (&session.asked).into()),
        hold: session.hold.as_ref().map(|hold| Hold {
            subscribers: hold.subscribers.keys().copied().collect(),
            left_ms: hold.until.saturating_duration_since(now).as_millis() as u64,
        }),
        has_forked: session.has_forked,
        is_dormant: profile.is_dormant,
        deadline: session.deadline.clone(),
        inbound: profile.inbound,
        output,
    }
}

fn totals<T>(bus: &Bus<T>, now: Instant) -> Totals {
    let (last_id, mut counters) = bus.registry.history();
    bus.workers.iter().for_each(|worker| counters.io += *worker.io.lock());
    let (unheard, last_values) = (bus.unheard.lock().to_records(now), bus.last_values.counts());
    Totals { last_id, counters: counters.into(), unheard, last_values: last_values.into() }
}
