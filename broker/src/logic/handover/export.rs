//! The old broker's side: a bus as records. It changes nothing, so it can be given up at any point.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::record::{Connection, Hold, List, Record};
use crate::logic::session::{Interest, Session};
use crate::logic::{Bus, Peer};

/// A record of frames ends with the one that takes it past this size.
const FRAMES_BYTES: usize = 64 * 1024;

/// Where records go.
pub trait Sink<S> {
    /// Takes a record, the raw bytes that follow it, and the socket that comes with it.
    fn put(&mut self, record: Record, raw: &[&[u8]], socket: Option<&S>) -> io::Result<()>;
}

/// What the new broker has of one connection.
#[derive(Default)]
struct Copied {
    interests: Arc<[Interest]>,
    /// It has been sent the frames below this number that were waiting.
    next_number: u64,
    oldest: [Option<u64>; 3],
}

/// Remembers what has been sent.
#[derive(Default)]
pub struct Export(BTreeMap<u64, Copied>);

impl Export {
    /// Sends what has changed since the last round. The bus may be running.
    pub fn copy<S>(&mut self, bus: &Bus<S>, sink: &mut impl Sink<S>) -> io::Result<()> {
        self.copy_changes(bus, sink)?;
        sink.put(Record::Copied, &[], None)
    }

    /// The last round, once [`Bus::is_at_rest`].
    pub fn finish<S>(
        mut self,
        bus: &Bus<S>,
        now: Instant,
        sink: &mut impl Sink<S>,
    ) -> io::Result<()> {
        for peer in self.copy_changes(bus, sink)? {
            let answers = peer.outbox.lock().backlog().answers();
            for (before, answer) in answers {
                let (grants, size) = (answer.grants.to_list(), answer.bytes.len() as u32);
                let record = Record::Answer { id: peer.id, before, grants, size };
                sink.put(record, &[&answer.bytes], None)?;
            }
        }
        // Described first, since the lock must not wait for the sink.
        let connections: Vec<_> = bus.with_parked(|sessions, newcomer| {
            let ungreeted = newcomer.map(|peer| Connection {
                stage: None,
                ..describe(&Session::new(peer.clone(), now), now)
            });
            sessions.iter().map(|session| describe(session, now)).chain(ungreeted).collect()
        });
        for connection in connections {
            sink.put(Record::Connection(connection.into()), &[], None)?;
        }
        sink.put(Record::Totals(bus.totals(now).into()), &[], None)
    }

    /// Gives the open connections.
    fn copy_changes<S>(
        &mut self,
        bus: &Bus<S>,
        sink: &mut impl Sink<S>,
    ) -> io::Result<Vec<Arc<Peer<S>>>> {
        let peers = bus.peers();
        let is_open = |id: &u64| peers.binary_search_by_key(id, |peer| peer.id).is_ok();
        for id in self.0.keys().copied().filter(|id| !is_open(id)).collect::<Vec<_>>() {
            self.0.remove(&id);
            sink.put(Record::Closed { id }, &[], None)?;
        }
        for peer in &peers {
            if !self.0.contains_key(&peer.id) {
                let crate::logic::Credentials { pid, uid, gid } = peer.credentials;
                sink.put(Record::Opened { id: peer.id, pid, uid, gid }, &[], Some(&peer.socket))?;
            }
            let copied = self.0.entry(peer.id).or_default();
            copied.update_interests(peer, sink)?;
            copied.update_backlog(peer, sink)?;
        }
        Ok(peers)
    }
}

impl Copied {
    fn update_interests<S>(&mut self, peer: &Peer<S>, sink: &mut impl Sink<S>) -> io::Result<()> {
        let interests = peer.profile.lock().interests.clone();
        if Arc::ptr_eq(&interests, &self.interests) || interests == self.interests {
            return Ok(());
        }
        // Read second, as it is settled before the first subscription.
        let dialect = peer.outbox.lock().dialect.into();
        let list = List::new(&interests);
        self.interests = interests;
        sink.put(Record::Subscribed { id: peer.id, dialect, list }, &[], None)
    }

    fn update_backlog<S>(&mut self, peer: &Peer<S>, sink: &mut impl Sink<S>) -> io::Result<()> {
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

fn describe<S>(session: &Session<S>, now: Instant) -> Connection {
    let peer = &session.peer;
    let output = peer.outbox.lock().describe();
    let profile = peer.profile.lock();
    let is_narrowed =
        !Arc::ptr_eq(&session.asked, &session.interests) && session.asked != session.interests;
    Connection {
        id: peer.id,
        stage: Some(session.stage),
        name: peer.name().map(str::to_owned),
        age_ms: now.saturating_duration_since(session.opened_at).as_millis() as u64,
        worker: profile.worker,
        has_sent_frame: session.has_sent_frame,
        dialect: session.dialect.map(Into::into),
        features: session.features.to_list(),
        asked: is_narrowed.then(|| List::new(&session.asked)),
        hold: session.hold.as_ref().map(|hold| Hold {
            subscribers: hold.subscribers.iter().map(|subscriber| subscriber.id).collect(),
            left_ms: hold.until.saturating_duration_since(now).as_millis() as u64,
        }),
        inbound: profile.inbound,
        output,
    }
}
