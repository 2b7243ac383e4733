//! The `pub`s in one backlog. One is superseded once a newer one with its URI is queued, and until
//! then it is that URI's latest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use itertools::Itertools;

use super::queued::Queued;

/// By number. A node is searched from its start, so with the newest first an insertion costs
/// nearly the same in a tree of any depth.
type Queue = BTreeMap<Reverse<u64>, Queued>;

#[derive(Default)]
pub struct Pubs {
    latest: Queue,
    superseded: Queue,
    /// The same as `latest`.
    by_uri: foldhash::HashSet<ByUri>,
    /// No superseded one with this number or a higher has been shed.
    shed_below: u64,
}

struct ByUri {
    frame: Queued,
    number: u64,
}

impl Pubs {
    pub fn len(&self) -> usize {
        self.latest.len() + self.superseded.len()
    }

    pub fn shed_below(&self) -> u64 {
        self.shed_below
    }

    pub fn push(&mut self, number: u64, frame: Queued) {
        let older = self.by_uri.replace(ByUri { frame: frame.clone(), number });
        self.supersede(older);
        self.latest.insert(Reverse(number), frame);
    }

    /// For a `pub` that waits in another queue, and outlasts all in this one.
    pub fn supersede_by(&mut self, frame: &Queued) {
        if !self.by_uri.is_empty() {
            let older = self.by_uri.take(&ByUri { frame: frame.clone(), number: 0 });
            self.supersede(older);
        }
    }

    pub fn oldest(&self) -> Option<(u64, &Queued)> {
        let fronts = [&self.latest, &self.superseded].map(Queue::last_key_value);
        fronts.into_iter().flatten().map(entry).min_by_key(|&(number, _)| number)
    }

    /// Those from this number on, in order.
    pub fn from(&self, number: u64) -> impl Iterator<Item = (u64, &Queued)> {
        let [latest, superseded] = [&self.latest, &self.superseded]
            .map(|queue| queue.range(..=Reverse(number)).rev().map(entry));
        latest.merge_by(superseded, |a, b| a.0 < b.0)
    }

    /// Takes the oldest of the superseded ones, if it passes the test.
    pub fn shed_superseded_if(&mut self, is_due: impl Fn(&Queued) -> bool) -> Option<Queued> {
        let oldest = self.superseded.last_entry().filter(|oldest| is_due(oldest.get()))?;
        self.shed_below = self.shed_below.max(oldest.key().0 + 1);
        Some(oldest.remove())
    }

    pub fn pop_oldest(&mut self) -> Option<Queued> {
        let [latest, superseded] = [&self.latest, &self.superseded]
            .map(|queue| queue.last_key_value().map(|(&number, _)| number));
        // The numbers are reversed, so the greater is the older.
        if superseded > latest {
            return self.superseded.pop_last().map(|(_, frame)| frame);
        }
        let (_, frame) = self.latest.pop_last()?;
        Some(self.forget_uri(frame))
    }

    pub fn remove(&mut self, number: u64) -> Option<Queued> {
        let latest = self.latest.remove(&Reverse(number)).map(|frame| self.forget_uri(frame));
        latest.or_else(|| self.superseded.remove(&Reverse(number)))
    }

    fn supersede(&mut self, older: Option<ByUri>) {
        if let Some(ByUri { frame, number }) = older {
            self.latest.remove(&Reverse(number));
            self.superseded.insert(Reverse(number), frame);
        }
    }

    fn forget_uri(&mut self, frame: Queued) -> Queued {
        let key = ByUri { frame, number: 0 };
        self.by_uri.remove(&key);
        if self.by_uri.capacity() > 4 * self.by_uri.len() + 16 {
            self.by_uri.shrink_to(2 * self.by_uri.len());
        }
        key.frame
    }
}

fn entry<'a>((&Reverse(number), frame): (&Reverse<u64>, &'a Queued)) -> (u64, &'a Queued) {
    (number, frame)
}

impl Hash for ByUri {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(self.frame.uri_hash());
    }
}

impl PartialEq for ByUri {
    fn eq(&self, other: &Self) -> bool {
        self.frame.has_uri_of(&other.frame)
    }
}

impl Eq for ByUri {}
