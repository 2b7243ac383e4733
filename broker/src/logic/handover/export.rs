//! The old broker's side: a bus as records. It changes nothing, so it can be given up at any point.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::logic::bus::Bus;
use crate::logic::peer::{Peer, Session};
use crate::logic::types::record::{Connection, Hold, Record, Totals, Version};
use crate::logic::types::{Credentials, Subscriptions};

/// A record of frames ends with the one that takes it past this size.
const FRAMES_BYTES: usize = 64 * 1024;

/// Where records go.
pub trait Sink<T> {
    /// Takes a record, the raw bytes that follow it, and the transport that comes with it.
    fn put(&mut self, record: Record, raw: &[&[u8]], transport: Option<&T>) -> io::Result<()>;
}

/// What the new broker has of one connection.
#[derive(Default)]
struct Copied {
    subscriptions: Subscriptions,
    /// It has been sent the frames below this number that were waiting.
    next_number: u64,
    oldest: [Option<u64>; 3],
}

/// Writes one version of the format, and remembers what has been sent.
pub struct Export {
    version: Version,
    copied: BTreeMap<u64, Copied>,
}

impl Export {
    /// Fails if the version cannot carry the bus as it is now.
    pub fn new<T>(version: Version, bus: &Bus<T>) -> io::Result<Self> {
        let export = Self { version, copied: BTreeMap::new() };
        export.check(bus).map(|()| export)
    }

    /// Begins the pause, unless the bus is stopping or the version can no longer carry it. The
    /// caller wakes the workers.
    pub fn pause<T>(&self, bus: &Bus<T>) -> io::Result<bool> {
        self.check(bus).map(|()| bus.lifecycle.pause())
    }

    /// Sends what has changed since the last round. The bus may be running.
    pub fn copy<T>(&mut self, bus: &Bus<T>, sink: &mut impl Sink<T>) -> io::Result<()> {
        self.copy_changes(bus, sink)?;
        sink.put(Record::Copied, &[], None)
    }

    /// The last round, once the bus [is at rest](super::is_at_rest).
    pub fn finish<T>(
        mut self,
        bus: &Bus<T>,
        now: Instant,
        sink: &mut impl Sink<T>,
    ) -> io::Result<()> {
        // What was read as the pause began may have asked for more.
        self.check(bus)?;
        for peer in self.copy_changes(bus, sink)? {
            let answers = peer.outbox.lock().backlog().answers();
            for (before, answer) in answers {
                let (grants, size) = (answer.grant.features.to_list(), answer.bytes.len() as u32);
                let record = Record::Answer { id: peer.id, before, grants, size };
                sink.put(record, &[&answer.bytes], None)?;
            }
        }
        // Described first, since the lock must not wait for the sink.
        let parked = bus.lifecycle.parked.lock();
        let ungreeted = parked.newcomer.as_ref().map(|peer| Connection {
            stage: None,
            ..describe(&Session::new(peer.clone(), now), now)
        });
        let connections: Vec<_> =
            parked.sessions.iter().map(|session| describe(session, now)).chain(ungreeted).collect();
        drop(parked);
        for connection in connections {
            sink.put(Record::Connection(connection.into()), &[], None)?;
        }
        sink.put(Record::Totals(totals(bus, now).into()), &[], None)
    }

    /// A successor would pass over what it does not know, and leave a client without it.
    fn check<T>(&self, bus: &Bus<T>) -> io::Result<()> {
        let Version { number, features } = self.version;
        let obstacles = bus.registry.select(|peer| {
            let beyond = peer.features() - features;
            (!beyond.is_empty()).then(|| (peer.clone(), beyond))
        });
        match obstacles.first() {
            None => Ok(()),
            Some((peer, beyond)) => Err(io::Error::other(format!(
                "{peer} uses {}, which version {number} of the hand-over cannot carry",
                beyond.to_list()
            ))),
        }
    }

    /// Gives the open connections.
    fn copy_changes<T>(
        &mut self,
        bus: &Bus<T>,
        sink: &mut impl Sink<T>,
    ) -> io::Result<Vec<Arc<Peer<T>>>> {
        let peers = bus.registry.peers();
        let is_open = |id: &u64| peers.binary_search_by_key(id, |peer| peer.id).is_ok();
        for id in self.copied.keys().copied().filter(|id| !is_open(id)).collect::<Vec<_>>() {
            self.copied.remove(&id);
            sink.put(Record::Closed { id }, &[], None)?;
        }
        for peer in &peers {
            if !self.copied.contains_key(&peer.id) {
                let Credentials { pid, uid, gid } = peer.credentials;
                sink.put(
                    Record::Opened { id: peer.id, pid, uid, gid },
                    &[],
                    Some(&peer.transport),
                )?;
            }
            let copied = self.copied.entry(peer.id).or_default();
            copied.update_subscriptions(peer, sink)?;
            copied.update_backlog(peer, sink)?;
        }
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
        let dialect = peer.outbox.lock().dialect.into();
        let list = (&subscriptions).into();
        self.subscriptions = subscriptions;
        sink.put(Record::Subscribed { id: peer.id, dialect, list }, &[], None)
    }

    fn update_backlog<T>(&mut self, peer: &Peer<T>, sink: &mut impl Sink<T>) -> io::Result<()> {
        let (id, outbox) = (peer.id, peer.outbox.lock());
        let (oldest, added) =
            (outbox.backlog().oldest_numbers(), outbox.backlog().frames_from(self.next_number));
        drop(outbox);
        let before = std::mem::replace(&mut self.oldest, oldest);
        if before != oldest && before != [None; 3] {
            sink.put(Record::Drained { id, oldest }, &[], None)?;
        }
        let mut added = added.iter().peekable();
        while added.peek().is_some() {
            let (mut frames, mut raw, mut size) = (Vec::new(), Vec::new(), 0);
            while let Some((number, class, bytes)) = added.next_if(|_| size < FRAMES_BYTES) {
                frames.push((*number, *class, bytes.len() as u32));
                raw.push(&**bytes);
                size += bytes.len();
                self.next_number = number + 1;
            }
            sink.put(Record::Frames { id, frames }, &raw, None)?;
        }
        Ok(())
    }
}

fn describe<T>(session: &Session<T>, now: Instant) -> Connection {
    let peer = &session.peer;
    let output = peer.outbox.lock().describe();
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
            subscribers: hold.subscribers.iter().map(|subscriber| subscriber.id).collect(),
            left_ms: hold.until.saturating_duration_since(now).as_millis() as u64,
        }),
        inbound: profile.inbound.into(),
        output,
    }
}

fn totals<T>(bus: &Bus<T>, now: Instant) -> Totals {
    let (last_id, mut counters) = bus.registry.history();
    bus.workers.iter().for_each(|worker| counters.io += *worker.io.lock());
    Totals { last_id, counters: counters.into(), unheard: bus.unheard.lock().to_records(now) }
}
