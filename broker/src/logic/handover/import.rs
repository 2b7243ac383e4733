//! The new broker's side: records into a paused bus. No socket is touched, and no worker has a
//! session, before [`Import::commit`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_wire::extension::Features;

use super::record::{Connection, Record, features_in};
use super::{Invalid, require};
use crate::Placement;
use crate::logic::backlog::{Answer, Backlog};
use crate::logic::router::set_interests;
use crate::logic::session::{Hold, Session};
use crate::logic::{ACCEPTING_WORKER, Bus, Credentials};

/// Beside twice the limit on all backlogs: a round adds to some before it takes from others.
const HELD_SLACK_BYTES: usize = 64 << 20;

const UNKNOWN: Invalid = Invalid("a record names a connection that is not open");

/// Gathers what the old broker sends.
pub struct Import<S> {
    bus: Arc<Bus<S>>,
    /// Those that await their `connection` record.
    open: BTreeMap<u64, Session<S>>,
    described: BTreeMap<u64, Session<S>>,
    ungreeted: Option<u64>,
    held_bytes: usize,
    is_complete: bool,
}

impl<S> Import<S> {
    /// The bus must be new, and paused.
    pub fn new(bus: Arc<Bus<S>>) -> Self {
        Self {
            bus,
            open: BTreeMap::new(),
            described: BTreeMap::new(),
            ungreeted: None,
            held_bytes: 0,
            is_complete: false,
        }
    }

    /// Takes one record, with its raw bytes. `socket` is asked for the one that came with it.
    pub fn apply(
        &mut self,
        record: Record,
        mut raw: &[u8],
        socket: impl FnOnce() -> Option<S>,
        now: Instant,
    ) -> Result<(), Invalid> {
        require(record.raw_bytes() == raw.len() as u64, "a record's sizes do not add up")?;
        match record {
            Record::Opened { id, pid, uid, gid } => {
                require(self.find(id).is_none(), "a connection came twice")?;
                let socket = socket().ok_or(Invalid("a connection came without its socket"))?;
                let peer = self.bus.enrol(socket, Credentials { pid, uid, gid }, id);
                self.open.insert(id, Session::new(peer, now));
            }
            Record::Closed { id } => {
                self.edit_backlog(id, |backlog| {
                    *backlog = Backlog::default();
                    Ok(())
                })?;
                let mut session = self.open.remove(&id).ok_or(UNKNOWN)?;
                set_interests(&self.bus, &mut session, Arc::default());
                self.bus.forget(&session.peer);
            }
            Record::Subscribed { id, dialect, list } => {
                let session = self.open.get_mut(&id).ok_or(UNKNOWN)?;
                session.dialect = Some(dialect.into());
                set_interests(&self.bus, session, list.interests()?.into());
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
                let answer = Answer { bytes: raw.into(), grants: features_in(&grants)? };
                self.edit_backlog(id, |backlog| backlog.restore_answer(before, answer))?;
            }
            Record::Connection(connection) => self.restore(*connection, now)?,
            Record::Totals(totals) => {
                require(self.open.is_empty(), "a connection came without its state")?;
                let highest_id = self.described.keys().next_back().copied().unwrap_or(0);
                require(
                    (highest_id..u64::MAX / 2).contains(&totals.last_id),
                    "the connections' ids are out of range",
                )?;
                self.bus.restore_totals(*totals, now);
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
        self.bus
            .inherit(self.described.into_values().collect(), newcomer.map(|session| session.peer));
        count
    }

    fn find(&self, id: u64) -> Option<&Session<S>> {
        self.open.get(&id).or_else(|| self.described.get(&id))
    }

    fn edit_backlog(
        &mut self,
        id: u64,
        edit: impl FnOnce(&mut Backlog) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let mut outbox = self.open.get(&id).ok_or(UNKNOWN)?.peer.outbox.lock();
        self.held_bytes -= outbox.backlog_bytes();
        let outcome = edit(outbox.backlog_to_restore());
        self.held_bytes += outbox.backlog_bytes();
        require(
            self.held_bytes.saturating_sub(HELD_SLACK_BYTES) / 2
                <= self.bus.rules.total_backlog_bytes,
            "the backlogs are far over --total-backlog-bytes",
        )?;
        outcome
    }

    fn restore(&mut self, connection: Connection, now: Instant) -> Result<(), Invalid> {
        let mut session = self.open.remove(&connection.id).ok_or(UNKNOWN)?;
        let rules = self.bus.rules;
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
        session.features = features_in(&connection.features)?;
        session.asked = match connection.asked {
            Some(list) => list.interests()?.into(),
            None => session.interests.clone(),
        };
        session.hold = connection.hold.map(|hold| Hold {
            subscribers: (hold.subscribers.into_iter())
                .filter_map(|id| Some(self.find(id)?.peer.clone()))
                .collect(),
            until: now + Duration::from_millis(hold.left_ms).min(rules.hold_timeout),
        });

        let peer = &session.peer;
        connection.name.into_iter().for_each(|name| peer.restore_name(name));
        if session.features.contains(Features::BATCH) {
            peer.allow_batches();
        }
        let mut outbox = peer.outbox.lock();
        outbox.restore(connection.output)?;
        outbox.dialect = session.dialect.unwrap_or(outbox.dialect);
        outbox.subscriptions = session.interests.len();
        drop(outbox);
        let mut profile = peer.profile.lock();
        profile.inbound = connection.inbound;
        profile.worker = match rules.placement {
            _ if !session.has_sent_frame => ACCEPTING_WORKER,
            Placement::Adaptive => connection.worker % rules.workers,
            Placement::Spread => self.described.len() % rules.workers,
        };
        drop(profile);
        self.described.insert(connection.id, session);
        Ok(())
    }
}
