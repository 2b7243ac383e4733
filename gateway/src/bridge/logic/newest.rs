//! The newest `pub` of each URI, kept while it cannot be exported.

use std::collections::{BTreeMap, HashMap};

use crate::queue::{Queued, charge};

const BYTES_MAX: usize = 8 << 20;

pub struct Newest<T> {
    /// With the subject of each. The first is the oldest.
    by_age: BTreeMap<u64, (Vec<u8>, T)>,
    by_subject: HashMap<Vec<u8>, u64>,
    last: u64,
    bytes: usize,
}

impl<T: Queued> Newest<T> {
    pub fn new() -> Self {
        Self { by_age: BTreeMap::new(), by_subject: HashMap::new(), last: 0, bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    /// `shed` is given the one that this replaces, and the oldest if room is needed.
    pub fn keep(&mut self, subject: Vec<u8>, item: T, mut shed: impl FnMut(T)) {
        self.remove(&subject).map(&mut shed);
        (self.last, self.bytes) = (self.last + 1, self.bytes + 2 * subject.len() + charge(&item));
        self.by_subject.insert(subject.clone(), self.last);
        self.by_age.insert(self.last, (subject, item));
        while self.bytes > BYTES_MAX
            && let Some((oldest, _)) = self.by_age.values().next()
        {
            self.remove(&oldest.clone()).map(&mut shed);
        }
    }

    /// The oldest first.
    pub fn take(&mut self) -> Vec<T> {
        std::mem::replace(self, Self::new()).by_age.into_values().map(|(_, item)| item).collect()
    }

    fn remove(&mut self, subject: &[u8]) -> Option<T> {
        let (_, item) = self.by_age.remove(&self.by_subject.remove(subject)?)?;
        self.bytes -= 2 * subject.len() + charge(&item);
        Some(item)
    }
}
