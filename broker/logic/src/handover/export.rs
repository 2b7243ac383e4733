//! The old broker's side: a bus as records. It changes nothing, so it can be given up at any point.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use fims_wire::extension::Features;
use tracing::warn;

use super::last_values;
use super::round::{Mark, Round};
use crate::bus::Bus;
use crate::peer::{Peer, Session};
use crate::types::record::{Connection, Hold, Record, Totals, Version};
use crate::types::sync::Ordering;
use crate::types::{Credentials, Subscription, Subscriptions, Transport};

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
    subscriptions: Subscriptions,
    backlog: Mark,
}

/// Writes one version of the format, and remembers what has been sent.
pub struct Export {
    version: Version,
    copied: BTreeMap<u64, Copied>,
    last_values: last_values::Sent,
}

impl Export {
    /// Fails if the version cannot carry the bus as it is now.
    pub fn new<T: Transport>(version: Version, bus: &Bus<T>) -> io::Result<Self> {
        let export = Self { version, copied: BTreeMap::new(), last_values: Default::default() };
        export.check(bus).map(|()| export)
    }

    /// Begins the pause, unless the bus is stopping or the version can no longer carry it. The
    /// caller wakes the workers.
    pub fn pause<T: Transport>(&self, bus: &Bus<T>) -> io::Result<bool> {
        self.check(bus).map(|()| bus.lifecycle.pause())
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

    /// Whether the version can carry the connections that a bus at rest has not greeted. If not, it
    /// will have greeted them a moment after it carries on.
    pub fn can_carry_newcomers<T>(&self, bus: &Bus<T>) -> bool {
        !self.version.is_first() || bus.lifecycle.parked.lock().newcomers.len() <= 1
    }

    /// The last round, once the bus [is at rest](super::is_at_rest) with
    /// [newcomers that can be carried](Self::can_carry_newcomers).
    pub fn finish<T: Transport>(
        mut self,
        bus: &Bus<T>,
        now: Instant,
        sink: &mut impl Sink<T>,
    ) -> io::Result<()> {
        // What was read as the pause began may have asked for more.
        self.check(bus)?;
        for peer in self.copy_changes(bus, now, sink)? {
            let answers = peer.outbox.lock().backlog().answers();
            for (before, answer) in answers {
                let (grants, size) = (answer.grants.to_list(), answer.bytes.len() as u32);
                let has_allowance = Some(answer.allowance.is_some());
                let (id, snapshot) =
                    (peer.id, answer.snapshot.as_deref().map(last_values::describe));
                let record = Record::Answer { id, before, grants, size, has_allowance, snapshot };
                sink.put(self.version.fit(record), &[&answer.bytes], None)?;
            }
        }
        // Described first, since the lock must not wait for the sink.
        let parked = bus.lifecycle.parked.lock();
        let ungreeted = (parked.newcomers.iter())
            .map(|newcomer| Connection { stage: None, ..describe(newcomer, now) });
        let connections: Vec<_> =
            parked.sessions.iter().map(|session| describe(session, now)).chain(ungreeted).collect();
        drop(parked);
        for connection in connections {
            sink.put(self.version.fit(Record::Connection(connection.into())), &[], None)?;
        }
        if let (true, kept @ 1..) = (self.version.is_first(), bus.last_values.counts().kept) {
            warn!("version 1 of the hand-over cannot carry last values; left behind: {kept}");
        }
        sink.put(self.version.fit(Record::Totals(totals(bus, now).into())), &[], None)
    }

    /// A successor would pass over what it does not know, and leave a client without it.
    fn check<T: Transport>(&self, bus: &Bus<T>) -> io::Result<()> {
        let Version { number, features } = self.version;
        // Access rules can have narrowed a pattern out of the table, and it would be back with others.
        let asked: BTreeMap<_, _> = (bus.lifecycle.parked.lock().sessions.iter())
            .map(|session| (session.peer.id, session.asked.clone()))
            .collect();
        let obstacles = bus.registry.select(|peer| {
            let beyond = features_in_use(peer, asked.get(&peer.id)) - features;
            let has_lane = self.version.is_first() && peer.has_lane();
            let list = if has_lane { beyond.to_list_with_lane() } else { beyond.to_list() };
            (!list.is_empty()).then(|| (peer.clone(), list))
        });
        if let Some((peer, beyond)) = obstacles.first() {
            return Err(io::Error::other(format!(
                "{peer} uses {beyond}, which version {number} of the hand-over cannot carry"
            )));
        }
        // Each backlog would get its own copy, and the successor would have to shed.
        let sizes = bus.registry.select(|peer| Some(peer.backlog_bytes.load(Ordering::Relaxed)));
        let charged = bus.backlog_bytes.load(Ordering::Relaxed);
        if self.version.is_first()
            && sizes.into_iter().sum::<usize>() > charged.max(bus.settings.total_backlog_bytes)
        {
            return Err(io::Error::other(
                "the backlogs are within --total-backlog-bytes only by sharing frames, which \
                 version 1 of the hand-over cannot carry",
            ));
        }
        Ok(())
    }

    /// Gives the open connections.
    fn copy_changes<T: Transport>(
        &mut self,
        bus: &Bus<T>,
        now: Instant,
        sink: &mut impl Sink<T>,
    ) -> io::Result<Vec<Arc<Peer<T>>>> {
        let peers = bus.registry.peers();
        // One that has gained a lane since is sent anew.
        let is_outdated = |(&id, copied): (&u64, &Copied)| {
            let place = peers.binary_search_by_key(&id, |peer| peer.id);
            (!place.is_ok_and(|place| peers[place].has_lane() == copied.has_lane)).then_some(id)
        };
        for id in self.copied.iter().filter_map(is_outdated).collect::<Vec<_>>() {
            self.copied.remove(&id);
            sink.put(Record::Closed { id }, &[], None)?;
        }
        let look_at = |peer: &Arc<Peer<T>>| {
            let mark = &mut self.copied.entry(peer.id).or_default().backlog;
            mark.advance(peer.outbox.lock().backlog(), self.version)
        };
        let changes: Vec<_> = peers.iter().map(look_at).collect();
        let mut round = Round::new(self.version, now);
        for ((peer, change), copied) in peers.iter().zip(&changes).zip(self.copied.values_mut()) {
            if change.starts_anew {
                (copied.is_open, copied.subscriptions) = Default::default();
                sink.put(Record::Closed { id: peer.id }, &[], None)?;
            }
            if !std::mem::replace(&mut copied.is_open, true) {
                let Credentials { pid, uid, gid } = peer.credentials;
                copied.has_lane = peer.has_lane();
                let has_lane = Some(copied.has_lane);
                let opened = Record::Opened { id: peer.id, pid, uid, gid, has_lane };
                sink.put(self.version.fit(opened), &[], Some(&peer.transport))?;
            }
            copied.update_subscriptions(peer, self.version, sink)?;
            round.send(peer.id, change, |record, raw| sink.put(record, raw, None))?;
        }
        if !self.version.is_first() {
            let mut put = |record: Record, raw: &[&[u8]]| sink.put(record, raw, None);
            self.last_values.update_store(&bus.last_values, now, &mut put)?;
            for peer in &peers {
                let snapshots: Vec<_> = peer.outbox.lock().backlog().snapshots().cloned().collect();
                (snapshots.iter())
                    .try_for_each(|it| self.last_values.add_snapshot(it, now, &mut put))?;
            }
        }
        Ok(peers)
    }
}

impl Copied {
    fn update_subscriptions<T>(
        &mut self,
        peer: &Peer<T>,
        version: Version,
        sink: &mut impl Sink<T>,
    ) -> io::Result<()> {
        let subscriptions = peer.profile.lock().subscriptions.clone();
        if subscriptions == self.subscriptions {
            return Ok(());
        }
        // Read second, as it is settled before the first subscription.
        let dialect = peer.outbox.lock().dialect.into();
        let list = (&subscriptions).into();
        self.subscriptions = subscriptions;
        sink.put(version.fit(Record::Subscribed { id: peer.id, dialect, list }), &[], None)
    }
}

fn features_in_use<T>(peer: &Peer<T>, asked: Option<&Subscriptions>) -> Features {
    let in_table = peer.profile.lock().subscriptions.clone();
    let lists = in_table.iter().chain(asked.into_iter().flat_map(|asked| asked.iter()));
    let mut features = peer.features() | lists.map(Subscription::features).collect();
    features.set(Features::LAST_VALUES, peer.outbox.lock().backlog().snapshot_count() > 0);
    features
}

fn describe<T>(session: &Session<T>, now: Instant) -> Connection {
    let peer = &session.peer;
    let output = peer.outbox.lock().describe(now);
    let now = session.parked_at.unwrap_or(now);
    let profile = peer.profile.lock();
    Connection {
        id: peer.id,
        stage: Some(session.stage),
        name: peer.name().map(str::to_owned),
        age_ms: now.saturating_duration_since(session.opened_at).as_millis() as u64,
        worker: profile.worker,
        has_sent_frame: session.has_sent_frame,
        dialect: session.dialect.map(Into::into),
        features: peer.features().to_list(),
        asked: (session.asked != session.subscriptions).then(|| (&session.asked).into()),
        hold: session.hold.as_ref().map(|hold| Hold {
            subscribers: hold.subscribers.keys().copied().collect(),
            left_ms: hold.until.saturating_duration_since(now).as_millis() as u64,
        }),
        inbound: profile.inbound.into(),
        output,
    }
}

fn totals<T>(bus: &Bus<T>, now: Instant) -> Totals {
    let (last_id, mut counters) = bus.registry.history();
    bus.workers.iter().for_each(|worker| counters.io += *worker.io.lock());
    let (unheard, last_values) = (bus.unheard.lock().to_records(now), bus.last_values.counts());
    Totals { last_id, counters: counters.into(), unheard, last_values: Some(last_values.into()) }
}
