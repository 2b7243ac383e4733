//! The `pub`s in one backlog. One is superseded once a newer one with its URI is queued, and until
//! then it is that URI's latest. Whatever makes one leave, it is the oldest of its URI.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, Weak};

use hashbrown::HashTable;
use itertools::Itertools;

use super::queued::Queued;

/// By number. A node is searched from its start, so with the newest first an insertion costs
/// nearly the same in a tree of any depth.
type Queue<T> = BTreeMap<Reverse<u64>, T>;

/// The numbers of the `pub`s that have been shed, for a hand-over that is under way.
pub type Journal = Mutex<Vec<u64>>;

/// Follows the newest `pub` of a URI.
const NO_NUMBER: u64 = u64::MAX;

#[derive(Default)]
pub struct Pubs {
    latest: Queue<Queued>,
    /// Each with the number of its URI's next.
    superseded: Queue<(Queued, u64)>,
    uris: HashTable<Uri>,
    ranks: Ranks,
    /// With the number below which the hand-over has copied them.
    pub journal: Option<(Weak<Journal>, u64)>,
}

/// The `pub`s of one URI.
struct Uri {
    newest_frame: Queued,
    newest: u64,
    rank: Rank,
}

/// The least gives way first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    bytes: Reverse<usize>,
    oldest: u64,
}

/// The rank of each URI. Most changes fall at the start of one set, where its search begins.
#[derive(Default)]
struct Ranks {
    /// Of the URIs that have had only one `pub`, so that a new one's place is the first.
    new: BTreeSet<Reverse<Rank>>,
    others: BTreeSet<Rank>,
}

impl Ranks {
    fn least(&self) -> Option<Rank> {
        self.new.last().map(|it| it.0).into_iter().chain(self.others.first().copied()).min()
    }

    fn remove(&mut self, rank: Rank) {
        if self.new.last() == Some(&Reverse(rank)) {
            self.new.pop_last();
        } else if !self.others.remove(&rank) {
            self.new.remove(&Reverse(rank));
        }
    }
}

impl Pubs {
    pub fn len(&self) -> usize {
        self.latest.len() + self.superseded.len()
    }

    pub fn push(&mut self, number: u64, frame: Queued) {
        if let Some(uri) = self.uris.find_mut(hash(&frame), |it| it.newest_frame.has_uri_of(&frame))
        {
            let older = std::mem::replace(&mut uri.newest_frame, frame.clone());
            let older_number = Reverse(std::mem::replace(&mut uri.newest, number));
            self.latest.remove(&older_number);
            self.superseded.insert(older_number, (older, number));
            self.ranks.remove(uri.rank);
            uri.rank.bytes.0 += frame.charge();
            self.ranks.others.insert(uri.rank);
        } else {
            let rank = Rank { bytes: Reverse(frame.charge()), oldest: number };
            let uri = Uri { newest_frame: frame.clone(), newest: number, rank };
            self.uris.insert_unique(hash(&frame), uri, |it| hash(&it.newest_frame));
            self.ranks.new.insert(Reverse(rank));
        }
        self.latest.insert(Reverse(number), frame);
    }

    /// For a `pub` that waits in another queue, and outlasts all in this one.
    pub fn supersede_by(&mut self, frame: &Queued) {
        if let Some(uri) = self.uris.find(hash(frame), |it| it.newest_frame.has_uri_of(frame))
            && let Some(older) = self.latest.remove(&Reverse(uri.newest))
        {
            self.superseded.insert(Reverse(uri.newest), (older, NO_NUMBER));
        }
    }

    pub fn oldest(&self) -> Option<(u64, &Queued)> {
        let latest = self.latest.last_key_value().map(|(number, frame)| (number.0, frame));
        latest.into_iter().chain(self.oldest_superseded()).min_by_key(|&(number, _)| number)
    }

    pub fn oldest_superseded(&self) -> Option<(u64, &Queued)> {
        self.superseded.last_key_value().map(|(number, (frame, _))| (number.0, frame))
    }

    /// The oldest of the URI that holds the most bytes.
    pub fn first_to_give_way(&self) -> Option<u64> {
        self.ranks.least().map(|rank| rank.oldest)
    }

    /// Those from this number on, in order.
    pub fn from(&self, number: u64) -> impl Iterator<Item = (u64, &Queued)> {
        let range = ..=Reverse(number);
        let latest = self.latest.range(range).rev().map(|(number, frame)| (number.0, frame));
        let superseded = self.superseded.range(range).rev().map(|(number, it)| (number.0, &it.0));
        latest.merge_by(superseded, |a, b| a.0 < b.0)
    }

    pub fn is_being_copied(&self) -> bool {
        self.journal.as_ref().is_some_and(|(journal, _)| journal.strong_count() > 0)
    }

    /// Takes one out of its turn.
    pub fn shed(&mut self, number: u64) -> Option<Queued> {
        if let Some((journal, _)) = self.journal.as_ref().filter(|(_, below)| number < *below)
            && let Some(journal) = journal.upgrade()
            && let Ok(mut shed) = journal.lock()
        {
            shed.push(number);
        }
        self.remove(number)
    }

    pub fn pop_oldest(&mut self) -> Option<Queued> {
        self.remove(self.oldest()?.0)
    }

    /// Whether no older one with its URI waits. Only then can it be removed.
    pub fn is_first_of_its_uri(&self, (number, frame): (u64, &Queued)) -> bool {
        self.uris.find(hash(frame), |uri| uri.rank.oldest == number).is_some()
    }

    fn remove(&mut self, number: u64) -> Option<Queued> {
        let (frame, next) = match self.superseded.remove(&Reverse(number)) {
            Some(superseded) => superseded,
            None => (self.latest.remove(&Reverse(number))?, NO_NUMBER),
        };
        let mut uri = self.uris.find_entry(hash(&frame), |it| it.rank.oldest == number).ok()?;
        let rank = &mut uri.get_mut().rank;
        self.ranks.remove(*rank);
        if next != NO_NUMBER {
            *rank = Rank { bytes: Reverse(rank.bytes.0 - frame.charge()), oldest: next };
            self.ranks.others.insert(*rank);
        } else {
            uri.remove();
            if self.uris.capacity() > 4 * self.uris.len() + 16 {
                self.uris.shrink_to(2 * self.uris.len(), |it| hash(&it.newest_frame));
            }
        }
        Some(frame)
    }
}

/// The table takes its tags from the highest bits.
fn hash(frame: &Queued) -> u64 {
    u64::from(frame.uri_hash()) * 0x1_0000_0001
}
