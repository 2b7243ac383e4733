//! The new broker's side: records into a paused bus. No socket is touched, and no worker has a
//! session, before [`Import::commit`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pause;
use crate::logic::bus::{Bus, Unheard};
use crate::logic::peer::{Backlog, Hold, Session};
use crate::logic::types::record::{Connection, Invalid, Record, Totals, Version, require};
use crate::logic::types::{ACCEPTING_WORKER, Answer, Credentials, Grant, Placement, Subscriptions};

/// Beside twice the limit on all backlogs: a round adds to some before it takes from others.
const BACKLOG_SLACK_BYTES: usize = 64 << 20;

const UNKNOWN: Invalid = Invalid("a record names a connection that is not open");

/// Gathers what the old broker sends.
pub struct Import<T> {
    bus: Arc<Bus<T>>,
    version: Version,
    /// Those that await their `connection` record.
    open: BTreeMap<u64, Session<T>>,
    described: BTreeMap<u64, Session<T>>,
    ungreeted: Option<u64>,
    backlog_bytes: usize,
    is_complete: bool,
}

impl<T> Import<T> {
    /// The bus must be new, and paused.
    pub fn new(version: Version, bus: Arc<Bus<T>>) -> Self {
        Self {
            bus,
            version,
            open: BTreeMap::new(),
            described: BTreeMap::new(),
            ungreeted: None,
            backlog_bytes: 0,
            is_complete: false,
        }
    }

    /// Takes one record, with its raw bytes. `transport` is asked for the one that came with it.
    pub fn apply(
        &mut self,
        record: Record,
        mut raw: &[u8],
        transport: impl FnOnce() -> Option<T>,
        now: Instant,
    ) -> Result<(), Invalid> {
        require(record.raw_bytes() == raw.len() as u64, "a record's sizes do not add up")?;
        match record {
            Record::Opened { id, pid, uid, gid } => {
                require(self.find(id).is_none(), "a connection came twice")?;
                let transport =
                    transport().ok_or(Invalid("a connection came without its socket"))?;
                let peer = self.bus.registry.inherit(transport, Credentials { pid, uid, gid }, id);
                self.open.insert(id, Session::new(peer, now));
            }
            Record::Closed { id } => {
                self.edit_backlog(id, |backlog| {
                    *backlog = Backlog::default();
                    Ok(())
                })?;
                let mut session = self.open.remove(&id).ok_or(UNKNOWN)?;
                self.bus.routes.replace(&mut session, Subscriptions::default());
                self.bus.registry.forget(&session.peer);
            }
            Record::Subscribed { id, dialect, list } => {
                let session = self.open.get_mut(&id).ok_or(UNKNOWN)?;
                session.dialect = Some(dialect.into());
                session.peer.outbox.lock().dialect = dialect.into();
                self.bus.routes.replace(session, list.try_into()?);
            }
            Record::Drained { id, oldest } => self.edit_backlog(id, |backlog| {
                backlog.keep_from(oldest);
                Ok(())
            })?,
            Record::Frames { id, frames } => self.edit_backlog(id, |backlog| {
                frames.into_iter().try_for_each(|(number, class, size)| {
                    let bytes;
                    (bytes, raw) = raw.split_at(size as usize);
                    backlog.restore_frame(number, class, bytes.into())
                })
            })?,
            Record::Answer { id, before, grants, .. } => {
                let grant =
                    Grant { features: self.version.features_in(&grants)?, descriptor: None };
                let answer = Answer { bytes: raw.into(), grant };
                self.edit_backlog(id, |backlog| backlog.restore_answer(before, answer))?;
            }
            Record::Connection(connection) => self.restore(*connection, now)?,
            Record::Totals(totals) => {
                let Totals { last_id, counters, unheard } = *totals;
                require(self.open.is_empty(), "a connection came without its state")?;
                let highest_id = self.described.keys().next_back().copied().unwrap_or(0);
                require(
                    (highest_id..u64::MAX / 2).contains(&last_id),
                    "the connections' ids are out of range",
                )?;
                self.bus.registry.restore_history(last_id, counters.into());
                *self.bus.unheard.lock() = Unheard::from_records(unheard, now);
                self.is_complete = true;
            }
            _ => return Err(Invalid("a record came out of turn")),
        }
        Ok(())
    }

    /// Whether the last round has come whole.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Gives the sessions to the workers, which the caller wakes, and says how many there are.
    pub fn commit(mut self) -> usize {
        let count = self.described.len();
        let newcomer = self.ungreeted.and_then(|id| self.described.remove(&id));
        let sessions = self.described.into_values().collect();
        pause::inherit(&self.bus, sessions, newcomer.map(|session| session.peer));
        count
    }

    fn find(&self, id: u64) -> Option<&Session<T>> {
        self.open.get(&id).or_else(|| self.described.get(&id))
    }

    fn edit_backlog(
        &mut self,
        id: u64,
        edit: impl FnOnce(&mut Backlog) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let mut outbox = self.open.get(&id).ok_or(UNKNOWN)?.peer.outbox.lock();
        self.backlog_bytes -= outbox.backlog_bytes();
        let outcome = edit(outbox.backlog_to_restore());
        self.backlog_bytes += outbox.backlog_bytes();
        require(
            self.backlog_bytes.saturating_sub(BACKLOG_SLACK_BYTES) / 2
                <= self.bus.settings.total_backlog_bytes,
            "the backlogs are far over --total-backlog-bytes",
        )?;
        outcome
    }

    fn restore(&mut self, connection: Connection, now: Instant) -> Result<(), Invalid> {
        let mut session = self.open.remove(&connection.id).ok_or(UNKNOWN)?;
        let settings = self.bus.settings;
        match connection.stage {
            Some(stage) => session.stage = stage,
            None => {
                require(self.ungreeted.replace(connection.id).is_none(), "two await a greeting")?
            }
        }
        session.opened_at =
            now.checked_sub(Duration::from_millis(connection.age_ms)).unwrap_or(now);
        session.has_sent_frame = connection.has_sent_frame;
        session.dialect = connection.dialect.map(Into::into);
        session.asked = match connection.asked {
            Some(list) => list.try_into()?,
            None => session.subscriptions.clone(),
        };
        session.hold = connection.hold.map(|hold| Hold {
            subscribers: (hold.subscribers.into_iter())
                .filter_map(|id| Some(self.find(id)?.peer.clone()))
                .collect(),
            until: now + Duration::from_millis(hold.left_ms).min(settings.hold_timeout),
        });

        let peer = &session.peer;
        connection.name.into_iter().for_each(|name| peer.restore_name(name));
        peer.add_features(self.version.features_in(&connection.features)?);
        let mut outbox = peer.outbox.lock();
        outbox.restore(connection.output, self.version)?;
        outbox.dialect = session.dialect.unwrap_or(outbox.dialect);
        drop(outbox);
        let mut profile = peer.profile.lock();
        profile.inbound = connection.inbound.into();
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
