//! The new broker's side: records into a paused bus. No socket is touched, and no worker has a
//! session, before [`Import::commit`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_wire::extension::Terms;
use fims_wire::{Dialect, Frame};
use tracing::warn;

use super::{last_values, pause};
use crate::bus::{Bus, Presence, Unheard};
use crate::delivery;
use crate::peer::{Backlog, Hold, Queued, Session};
use crate::types::record::{
    ConnectionState, Content, Invalid, Record, Totals, features_in, require,
};
use crate::types::sync::Ordering;
use crate::types::{
    ACCEPTING_WORKER, Answer, Class, Credentials, Lane, Placement, Subscriptions, Transport,
};

/// Beside twice the limit on all backlogs: a round adds to some before it takes from others.
const BACKLOG_SLACK_BYTES: usize = 64 << 20;

const UNKNOWN: Invalid = Invalid("a record names a connection that is not open");

/// Gathers what the old broker sends.
pub struct Import<T> {
    bus: Arc<Bus<T>>,
    /// Those that await their `connection` record.
    open: BTreeMap<u64, Session<T>>,
    described: BTreeMap<u64, Session<T>>,
    ungreeted: BTreeSet<u64>,
    /// The frames of this round that other backlogs may have too, and their bytes in all.
    shared: (Vec<Queued>, usize),
    last_values: last_values::Gathered,
}

impl<T: Transport> Import<T> {
    /// The bus must be new, and paused.
    pub fn new(bus: Arc<Bus<T>>) -> Self {
        Self {
            bus,
            open: BTreeMap::new(),
            described: BTreeMap::new(),
            ungreeted: BTreeSet::new(),
            shared: Default::default(),
            last_values: Default::default(),
        }
    }

    /// Takes one record, with its raw bytes and the transport that came with it.
    /// Ages count back from `now`, which is when the round was asked for.
    pub fn apply(
        &mut self,
        record: Record,
        raw: &[u8],
        transport: Option<T>,
        now: Instant,
    ) -> Result<(), Invalid> {
        require(record.raw_bytes() == raw.len() as u64, "a record's sizes do not add up")?;
        match record {
            Record::Opened { id, pid, uid, gid, .. } => {
                require(self.find(id).is_none(), "a connection came twice")?;
                let transport = transport.ok_or(Invalid("a connection came without its socket"))?;
                let peer = self.bus.registry.inherit(transport, Credentials { pid, uid, gid }, id);
                self.open.insert(id, Session::new(peer, now));
            }
            Record::Closed { id } => {
                self.edit_backlog(id, |backlog| {
                    backlog.clear();
                    Ok(())
                })?;
                let mut session = self.open.remove(&id).ok_or(UNKNOWN)?;
                self.bus.routes.replace(&mut session, Subscriptions::default());
                self.bus.registry.forget(&session.peer);
            }
            Record::Subscribed { id, dialect, list } => {
                let session = self.open.get_mut(&id).ok_or(UNKNOWN)?;
                session.dialect = Some(dialect);
                session.peer.outbox.lock().dialect = dialect;
                self.bus.routes.replace(session, list.try_into()?);
            }
            Record::Drained { id, oldest } => self.edit_backlog(id, |backlog| {
                backlog.keep_from(oldest);
                Ok(())
            })?,
            Record::Queued { id, frames, terms } => self.add_frames(id, frames, terms, raw, now)?,
            Record::Kept { id, range, numbers } => {
                self.edit_backlog(id, |backlog| backlog.keep_pubs(range, &numbers))?
            }
            Record::Forgotten { snapshot: None, keys } => {
                keys.iter().for_each(|key| self.bus.last_values.forget(key))
            }
            Record::Forgotten { snapshot: Some(number), keys } => {
                self.last_values.forget(number, &keys)
            }
            Record::Derived { snapshot, base } => self.last_values.derive(snapshot, base),
            Record::Values { snapshot, frames } => {
                self.last_values.add(&self.bus.last_values, (snapshot, frames), raw, now)?;
            }
            Record::Copied => self.shared = Default::default(),
            Record::Answer { id, before, grants, has_allowance, snapshot, .. } => {
                let grants = features_in(&grants)?;
                let allowance =
                    has_allowance.then(|| self.bus.allowances.take(raw.len())).flatten();
                let restore =
                    |it| self.last_values.restore(&self.bus.last_values, it).map(Box::new);
                let snapshot = snapshot.map(restore).transpose()?;
                let answer = Answer { bytes: raw.into(), grants, allowance, snapshot };
                self.edit_backlog(id, |backlog| backlog.restore_answer(before, answer))?;
            }
            Record::Connection(connection) => self.restore(*connection, now)?,
            Record::Totals(totals) => {
                let Totals { last_id, counters, unheard, last_values } = *totals;
                require(self.open.is_empty(), "a connection came without its state")?;
                let highest_id = self.described.keys().next_back().copied().unwrap_or(0);
                require(
                    (highest_id..u64::MAX / 2).contains(&last_id),
                    "the connections' ids are out of range",
                )?;
                self.bus.registry.restore_history(last_id, counters.into());
                *self.bus.unheard.lock() = Unheard::from_records(unheard, now);
                if let lacking @ 1.. = self.bus.last_values.restore_counts(last_values.into()) {
                    warn!(
                        "last values dropped, as outside --retain or over --retain-bytes: {lacking}"
                    );
                }
            }
            _ => return Err(Invalid("a record came out of turn")),
        }
        Ok(())
    }

    /// The URI of the first last value that this bus does not retain, or has no room for.
    pub fn first_value_lost(&self) -> Option<&[u8]> {
        self.last_values.first_lost.as_deref()
    }

    /// Gives the sessions to the workers, which the caller wakes, and says how many there are.
    pub fn commit(self) -> usize {
        let count = self.described.len();
        (self.described.values().filter_map(|session| session.peer.transport.lane()))
            .for_each(Lane::resume);
        let (newcomers, sessions) = (self.described.into_values())
            .partition(|session| self.ungreeted.contains(&session.peer.id));
        pause::inherit(&self.bus, sessions, newcomers);
        count
    }

    fn find(&self, id: u64) -> Option<&Session<T>> {
        self.open.get(&id).or_else(|| self.described.get(&id))
    }

    fn add_frames(
        &mut self,
        id: u64,
        frames: Vec<(u64, Class, Content)>,
        terms: Vec<(u64, Vec<u8>)>,
        mut raw: &[u8],
        now: Instant,
    ) -> Result<(), Invalid> {
        let dialect = self.open.get(&id).ok_or(UNKNOWN)?.dialect;
        let (shared, shared_bytes) = &mut self.shared;
        let mut queued = Vec::with_capacity(frames.len());
        let mut terms = terms.into_iter().peekable();
        for (number, class, content) in frames {
            let own = terms.next_if(|(of, _)| *of == number);
            let own = own.map(|(_, own)| Terms::parse(&own).ok_or(Invalid("terms are cut short")));
            let bytes;
            (bytes, raw) = raw.split_at(content.size());
            let frame = match content {
                Content::Again(index) => {
                    shared.get(index).ok_or(Invalid("a shared frame has not come"))?.clone()
                }
                Content::Own(_, age_us) | Content::Shared(_, age_us) => {
                    let queued_at = now.checked_sub(Duration::from_micros(age_us)).unwrap_or(now);
                    Queued::new(
                        bytes,
                        dialect.unwrap_or_else(|| dialect_of(bytes)),
                        queued_at,
                        own.transpose()?.as_ref(),
                    )
                }
            };
            if let Content::Shared(..) = content {
                *shared_bytes += frame.charge();
                shared.push(frame.clone());
            }
            queued.push((number, class, frame));
        }
        self.edit_backlog(id, |backlog| {
            (queued.into_iter())
                .try_for_each(|(number, class, frame)| backlog.restore_frame(number, class, frame))
        })
    }

    fn edit_backlog(
        &mut self,
        id: u64,
        edit: impl FnOnce(&mut Backlog) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let peer = &self.open.get(&id).ok_or(UNKNOWN)?.peer;
        let mut outbox = peer.outbox.lock();
        let outcome = edit(outbox.backlog_to_transfer());
        delivery::charge(&self.bus, peer, &mut outbox);
        let bytes = self.bus.backlog_bytes.load(Ordering::Relaxed).max(self.shared.1);
        require(
            bytes.saturating_sub(BACKLOG_SLACK_BYTES) / 2 <= self.bus.settings.total_backlog_bytes,
            "the backlogs are far over --total-backlog-bytes",
        )?;
        outcome
    }

    fn restore(&mut self, connection: ConnectionState, now: Instant) -> Result<(), Invalid> {
        let mut session = self.open.remove(&connection.id).ok_or(UNKNOWN)?;
        let settings = self.bus.settings;
        match connection.stage {
            Some(stage) => session.stage = stage,
            None => _ = self.ungreeted.insert(connection.id),
        }
        session.parked_at = Some(now);
        session.opened_at =
            now.checked_sub(Duration::from_millis(connection.age_ms)).unwrap_or(now);
        (session.has_sent_frame, session.has_forked) =
            (connection.has_sent_frame, connection.has_forked);
        (session.dialect, session.deadline) = (connection.dialect, connection.deadline);
        session.asked = match connection.asked {
            Some(list) => list.try_into()?,
            None => session.subscriptions.clone(),
        };
        session.hold = connection.hold.map(|hold| Hold {
            subscribers: (hold.subscribers.into_iter())
                .filter_map(|id| Some((id, self.find(id)?.peer.clone())))
                .collect(),
            until: now + Duration::from_millis(hold.left_ms).min(settings.hold_timeout),
        });

        let peer = &session.peer;
        connection.name.into_iter().for_each(|name| peer.restore_name(name));
        if let Some(Presence { uri, frame }) =
            Presence::of(peer, None, self.bus.legacy_key.as_ref())
                .filter(|_| !connection.is_dormant)
        {
            self.bus.last_values.set_presence(uri.as_bytes(), Some((&frame, session.opened_at)));
        }
        peer.add_features(features_in(&connection.features)?);
        let mut outbox = peer.outbox.lock();
        outbox.restore(connection.output, &peer.transport, now)?;
        outbox.dialect = session.dialect.unwrap_or(outbox.dialect);
        drop(outbox);
        let mut profile = peer.profile.lock();
        (profile.inbound, profile.is_dormant) = (connection.inbound, connection.is_dormant);
        profile.worker = match settings.placement {
            _ if !session.has_sent_frame => ACCEPTING_WORKER,
            Placement::Adaptive => connection.worker % settings.workers,
            Placement::Spread => self.described.len() % settings.workers,
        };
        drop(profile);
        self.described.insert(connection.id, session);
        Ok(())
    }
}

/// For a client that has no subscription left, and whose dialect comes only with its description.
fn dialect_of(frame: &[u8]) -> Dialect {
    if Frame::parse(frame, Dialect::Long).is_ok() { Dialect::Long } else { Dialect::Short }
}
