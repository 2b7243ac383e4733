//! The store of last values: the newest `pub` of each URI under the retained prefixes, and the `up`
//! of each client that is there.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fims_wire::{Dialect, stats, uri};
use tracing::warn;

use crate::types::sync::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use crate::types::{Allocated, Key, LastValue, Selection, Snapshot, Values, canonical};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What snapshots may keep alive however low the limit is, since presence is outside that.
const OUTDATED_BYTES_MIN: usize = 16 << 20;

/// The keys that have changed, for a hand-over that is under way.
pub type Journal = std::sync::Mutex<foldhash::HashSet<Key>>;

pub struct LastValues {
    prefixes: Vec<String>,
    allocated: Allocated,
    /// Shared from before a worker loads the table until it has delivered what it has kept, and
    /// exclusive for a snapshot. So a message is in the snapshot or comes after it, and never both.
    routing: RwLock,
    store: Mutex<Store>,
}

struct Store {
    values: Values,
    /// They leave presence out.
    counts: stats::LastValues,
    presence_bytes: usize,
    snapshots_taken: u64,
    warned_at: Option<Instant>,
    journal: Weak<Journal>,
}

impl LastValues {
    /// The prefixes may be patterns.
    pub fn new(prefixes: Vec<String>, bytes_max: usize) -> Self {
        let mut counts = stats::LastValues::default();
        counts.bytes_max = bytes_max as u64;
        let (values, presence_bytes, snapshots_taken, warned_at, journal) = Default::default();
        let store = Store { values, counts, presence_bytes, snapshots_taken, warned_at, journal };
        Self {
            prefixes,
            allocated: Allocated::default(),
            routing: RwLock::new(),
            store: Mutex::new(store),
        }
    }

    #[inline]
    pub fn retains_any(&self) -> bool {
        !self.prefixes.is_empty()
    }

    pub fn retains(&self, uri: &[u8]) -> bool {
        self.prefixes.iter().any(|prefix| uri::matches(prefix.as_bytes(), uri))
            && !uri::is_reserved(uri)
    }

    /// No snapshot is taken while this is held. It is taken before any other lock.
    pub fn hold_snapshots(&self) -> RwLockReadGuard<'_, ()> {
        self.routing.read()
    }

    /// Waits until all that has been kept has been delivered too. Nothing is kept while this is held.
    pub fn hold_routing(&self) -> RwLockWriteGuard<'_, ()> {
        self.routing.write()
    }

    pub fn counts(&self) -> stats::LastValues {
        self.store.lock().counts
    }

    /// Makes a frame the last value of its URI, and says whether it fits. If not, the one before it
    /// goes all the same, since that is no longer the last.
    pub fn keep(&self, uri: &[u8], frame: (&[u8], Dialect), now: Instant) -> bool {
        let (key, store) = (&canonical(uri)[..], &mut *self.store.lock());
        let Store { values, counts, .. } = store;
        let (mut old, charge) = (values.get_mut(key), LastValue::charge_for(key, frame.0) as u64);
        counts.offered += 1;
        if let Some(old) = &mut old {
            counts.bytes -= old.charge() as u64;
            (counts.kept, counts.replaced) = (counts.kept - 1, counts.replaced + 1);
        }
        if counts.bytes + charge > counts.bytes_max {
            counts.no_room += 1;
            if values.remove_mut(key) {
                store.note_change(key);
            }
            store.warn_of_no_room(uri, now);
            return false;
        }
        (counts.kept, counts.bytes) = (counts.kept + 1, counts.bytes + charge);
        let new = || Arc::new(LastValue::new(key, frame, now, &self.allocated));
        match old {
            Some(old) => match Arc::get_mut(old) {
                Some(unshared) => unshared.overwrite(frame, now),
                None => *old = new(),
            },
            None => values.insert_mut(key.into(), new()),
        }
        store.note_change(key);
        true
    }

    /// Drops a few of the selected values from this key on. Gives their number, and the key to go on
    /// from unless that was all.
    pub fn drop_some(&self, selection: &Selection, from: &[u8]) -> (usize, Option<Key>) {
        let store = &mut *self.store.lock();
        let mut keys = selection.candidates(&store.values, from).map(|(key, _)| key);
        let is_dropped = |key: &&Key| selection.hears(key) && !uri::is_reserved(key);
        let step = keys.by_ref().take(selection.step_max());
        let (dropped, next): (Vec<_>, _) =
            (step.filter(is_dropped).cloned().collect(), keys.next().cloned());
        drop(keys);
        dropped.iter().for_each(|key| store.drop_value(key));
        (dropped.len(), next)
    }

    /// Keeps a client's `up`, or with no frame forgets it. The limit on connections bounds these.
    pub fn set_presence(&self, uri: &[u8], up: Option<(&[u8], Instant)>) {
        let (key, store) = (&canonical(uri)[..], &mut *self.store.lock());
        store.presence_bytes -= store.values.get(key).map_or(0, |old| old.charge());
        let Some((frame, since)) = up else {
            store.values.remove_mut(key);
            return;
        };
        let value = LastValue::new(key, (frame, Dialect::Long), since, &self.allocated);
        store.presence_bytes += value.charge();
        store.values.insert_mut(key.into(), value.into());
    }

    pub fn snapshot(&self, selection: Selection) -> Snapshot {
        let mut store = self.store.lock();
        store.snapshots_taken += 1;
        let (number, values) = (store.snapshots_taken, store.values.clone());
        Snapshot { number, values, selection, next: Some(Key::default()), announced: 0 }
    }

    /// Whether the values that only snapshots still have would fill the store once more.
    pub fn are_snapshots_over_limit(&self) -> bool {
        let store = self.store.lock();
        let current = store.counts.bytes as usize + store.presence_bytes;
        self.allocated.bytes().saturating_sub(current)
            > OUTDATED_BYTES_MIN.max(store.counts.bytes_max as usize)
    }

    /// The values as they stand, and the keys that have changed since the journal was last passed
    /// here. For a new journal those are all keys, which is `None`.
    pub fn changes(&self, journal: &Arc<Journal>) -> (Values, Option<Vec<Key>>) {
        let mut store = self.store.lock();
        let earlier = std::mem::replace(&mut store.journal, Arc::downgrade(journal));
        let changed = journal.lock().ok().map(|mut changed| std::mem::take(&mut *changed));
        let values = store.values.clone();
        drop(store);
        (values, changed.filter(|_| earlier.as_ptr() == Arc::as_ptr(journal)).map(Vec::from_iter))
    }

    /// For a value that a predecessor has dropped or replaced since it sent it.
    pub fn forget(&self, key: &[u8]) {
        if !uri::is_reserved(key) {
            self.store.lock().drop_value(key);
        }
    }

    /// A value for a predecessor's snapshot: the store's own if that is the same, or else a new one.
    pub fn share(&self, key: &[u8], frame: (&[u8], Dialect), sent_at: Instant) -> Arc<LastValue> {
        let own = self.store.lock().values.get(key).cloned();
        own.filter(|own| (own.bytes(), own.dialect) == frame)
            .unwrap_or_else(|| LastValue::new(key, frame, sent_at, &self.allocated).into())
    }

    /// Goes on from a predecessor's counts, and gives how many of its values this store lacks.
    pub fn restore_counts(&self, theirs: stats::LastValues) -> u64 {
        let counts = &mut self.store.lock().counts;
        let lacking = theirs.kept.saturating_sub(counts.kept);
        (counts.replaced, counts.no_room) = (theirs.replaced, theirs.no_room);
        counts.dropped = theirs.dropped.saturating_add(lacking);
        let parts = [counts.kept, counts.replaced, counts.dropped, counts.no_room];
        counts.offered = parts.into_iter().fold(0, u64::saturating_add);
        lacking
    }
}

impl Store {
    fn drop_value(&mut self, key: &[u8]) {
        if let Some(charge) = self.values.get(key).map(|value| value.charge()) {
            self.values.remove_mut(key);
            let counts = &mut self.counts;
            (counts.kept, counts.dropped) = (counts.kept - 1, counts.dropped + 1);
            counts.bytes -= charge as u64;
            self.note_change(key);
        }
    }

    fn note_change(&self, key: &[u8]) {
        if let Some(journal) = self.journal.upgrade()
            && let Ok(mut changed) = journal.lock()
            && !changed.contains(key)
        {
            changed.insert(key.into());
        }
    }

    fn warn_of_no_room(&mut self, uri: &[u8], now: Instant) {
        if self.warned_at.is_none_or(|warned_at| now >= warned_at + WARNING_INTERVAL) {
            self.warned_at = Some(now);
            warn!(
                "there is no room for the last value of {} (--retain-bytes); not kept so far: {}",
                uri.escape_ascii(),
                self.counts.no_room
            );
        }
    }
}
