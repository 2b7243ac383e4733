//! Last values as records: the store, of which each round sends what has changed, and the snapshots
//! that clients are still reading, each of which is sent once. A large one is sent as what sets it
//! apart from the last such, so that they share their values in the new broker as in the old.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fims_wire::{Dialect, Frame, uri};
use itertools::{EitherOrBoth, Itertools};

use crate::bus::{Journal, LastValues};
use crate::types::record::{self, Hello, Invalid, Record, require};
use crate::types::{Key, LastValue, Selection, Snapshot, Values, canonical};

/// A record ends with the value that takes it past this size.
const VALUES_BYTES: usize = 64 * 1024;

const KEYS_MAX: usize = 256;

/// Of a snapshot that has no more than this left to be read, just those are sent.
const SMALL_SNAPSHOT_MAX: usize = 256;

/// What a snapshot's entry costs if it shares its value with the store.
const SHARED_ENTRY_BYTES: usize = 128;

/// Beside four times the store's limit, of which a predecessor's snapshots can keep three alive.
const SNAPSHOT_SLACK_BYTES: usize = 256 << 20;

/// What the new broker has been sent.
#[derive(Default)]
pub struct Sent {
    derives_snapshots: bool,
    journal: Arc<Journal>,
    /// By number, whether each was sent with all its values, heard or not.
    snapshots: BTreeMap<u64, bool>,
    /// The last of those that were.
    base: Option<(u64, Values)>,
}

/// The snapshots that have come, by their numbers in the old broker.
#[derive(Default)]
pub struct Gathered {
    snapshots: BTreeMap<u64, Values>,
    bytes: usize,
    /// The first URI whose value the store did not take.
    pub first_lost: Option<Vec<u8>>,
}

impl Sent {
    pub fn new(hello: &Hello) -> Self {
        Self { derives_snapshots: hello.derives_snapshots, ..Self::default() }
    }

    /// Presence is left out, since the new broker makes it anew from the connections.
    pub fn update_store(
        &mut self,
        last_values: &LastValues,
        now: Instant,
        mut put: impl FnMut(Record, &[&[u8]]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (values, changed) = last_values.changes(&self.journal);
        let Some(changed) = changed else {
            let all = values.iter().filter(|(key, _)| !uri::is_reserved(key));
            return send(None, all.map(|(_, value)| value), now, put);
        };
        // All go before any comes, or a store that is nearly full could lack room in between.
        forget(None, &changed, &mut put)?;
        send(None, changed.iter().filter_map(|key| values.get(key)), now, put)
    }

    pub fn add_snapshot(
        &mut self,
        snapshot: &Snapshot,
        now: Instant,
        mut put: impl FnMut(Record, &[&[u8]]) -> io::Result<()>,
    ) -> io::Result<()> {
        let &Snapshot { number, ref values, .. } = snapshot;
        if self.snapshots.contains_key(&number) {
            return Ok(());
        }
        let is_whole = self.derives_snapshots && snapshot.rest().nth(SMALL_SNAPSHOT_MAX).is_some();
        self.snapshots.insert(number, is_whole);
        if !is_whole {
            return send(Some(number), snapshot.rest().map(|(_, value)| value), now, put);
        }
        let Some((base, before)) = self.base.replace((number, values.clone())) else {
            return send(Some(number), values.values(), now, put);
        };
        put(Record::Derived { snapshot: number, base }, &[])?;
        if before.ptr_eq(values) {
            return Ok(());
        }
        let (mut gone, mut changed) = (Vec::new(), Vec::new());
        for pair in before.iter().merge_join_by(values, |a, b| a.0.cmp(b.0)) {
            match pair {
                EitherOrBoth::Left((key, _)) => gone.push(key.clone()),
                EitherOrBoth::Both((_, old), (_, new)) if Arc::ptr_eq(old, new) => {}
                EitherOrBoth::Both(_, (_, new)) | EitherOrBoth::Right((_, new)) => {
                    changed.push(new)
                }
            }
        }
        forget(Some(number), &gone, &mut put)?;
        send(Some(number), changed.into_iter(), now, put)
    }

    pub fn describe(&self, snapshot: &Snapshot) -> record::Snapshot {
        let &Snapshot { number, ref next, announced, ref selection, .. } = snapshot;
        let list = selection.list().filter(|_| self.snapshots.get(&number) == Some(&true));
        record::Snapshot {
            number,
            next: next.as_deref().map(Vec::from),
            announced,
            list: list.map(Into::into),
        }
    }
}

impl Gathered {
    /// Takes the contents of a `values` record.
    pub fn add(
        &mut self,
        last_values: &LastValues,
        (snapshot, frames): (Option<u64>, Vec<(Dialect, u32, u64)>),
        mut raw: &[u8],
        now: Instant,
    ) -> Result<(), Invalid> {
        for (dialect, size, age_us) in frames {
            let bytes = raw.split_off(..size as usize).unwrap_or_default();
            let frame = Frame::parse(bytes, dialect).ok().filter(Frame::is_pub);
            let uri = frame.ok_or(Invalid("a last value is no pub"))?.uri;
            let sent_at = now.checked_sub(Duration::from_micros(age_us)).unwrap_or(now);
            if let Some(number) = snapshot {
                let key = Key::from(&canonical(uri)[..]);
                let value = last_values.share(&key, (bytes, dialect), sent_at);
                let is_shared = Arc::strong_count(&value) > 1;
                self.bytes += if is_shared { SHARED_ENTRY_BYTES } else { value.charge() };
                self.snapshots.entry(number).or_default().insert_mut(key, value);
            } else if !last_values.retains(uri) || !last_values.keep(uri, (bytes, dialect), sent_at)
            {
                self.first_lost.get_or_insert_with(|| uri.into());
            }
        }
        require(
            self.bytes.saturating_sub(SNAPSHOT_SLACK_BYTES) / 4
                <= last_values.counts().bytes_max as usize,
            "the last values that clients have yet to read are far over --retain-bytes",
        )
    }

    pub fn derive(&mut self, number: u64, base: u64) {
        self.snapshots.insert(number, self.snapshots.get(&base).cloned().unwrap_or_default());
    }

    pub fn forget(&mut self, number: u64, keys: &[Vec<u8>]) {
        if let Some(values) = self.snapshots.get_mut(&number) {
            keys.iter().for_each(|key| _ = values.remove_mut(&key[..]));
        }
    }

    pub fn restore(
        &mut self,
        last_values: &LastValues,
        record: record::Snapshot,
    ) -> Result<Snapshot, Invalid> {
        let list = record.list.map(TryInto::try_into).transpose()?;
        Ok(Snapshot {
            values: self.snapshots.remove(&record.number).unwrap_or_default(),
            next: record.next.map(Key::from),
            announced: record.announced,
            ..last_values.snapshot(list.map_or_else(Selection::all, Selection::of))
        })
    }
}

fn forget(
    snapshot: Option<u64>,
    keys: &[Key],
    mut put: impl FnMut(Record, &[&[u8]]) -> io::Result<()>,
) -> io::Result<()> {
    keys.chunks(KEYS_MAX).try_for_each(|keys| {
        put(
            Record::Forgotten { snapshot, keys: keys.iter().map(|key| key.to_vec()).collect() },
            &[],
        )
    })
}

fn send<'a>(
    snapshot: Option<u64>,
    values: impl Iterator<Item = &'a Arc<LastValue>>,
    now: Instant,
    mut put: impl FnMut(Record, &[&[u8]]) -> io::Result<()>,
) -> io::Result<()> {
    let mut values = values.peekable();
    while values.peek().is_some() {
        let (mut frames, mut raw, mut size) = (Vec::new(), Vec::new(), 0);
        while let Some(value) = values.next_if(|_| size < VALUES_BYTES) {
            let (bytes, age_us) = (value.bytes(), value.age(now).as_micros() as u64);
            frames.push((value.dialect, bytes.len() as u32, age_us));
            raw.push(bytes);
            size += bytes.len();
        }
        put(Record::Values { snapshot, frames }, &raw)?;
    }
    Ok(())
}
