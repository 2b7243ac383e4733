//! Who hears which URIs: an immutable tree with a level for each segment.
//!
//! The root's children are the shards, one for each first segment. A change makes a new root that
//! shares all but the changed paths with the old one. Each level is a hash trie, so that is true
//! even among 100,000 siblings. A pattern's `*` is a child like any other, which a search follows
//! beside the one that has the URI's own segment.

use std::sync::{Arc, LazyLock};

use archery::ArcTK;
use fims_wire::uri;
use foldhash::fast::RandomState;
use rpds::HashTrieMap;

use super::entries::{Entries, Keyed};

/// A wider trie is shallower to search and costlier to copy.
const TRIE_DEGREE: u8 = 16;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

type Children<T> = HashTrieMap<Arc<[u8]>, Table<T>, ArcTK, RandomState>;

#[derive(Clone)]
pub struct Table<T> {
    here: Entries<T>,
    below: Option<Children<T>>,
    /// Whether one of the children is the wildcard.
    has_wildcard: bool,
}

/// How much of a URI decided a search. The greater includes fewer others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alike {
    prefix_bytes: usize,
    is_exact: bool,
}

impl Alike {
    /// Whether a search for `uri` is sure to find the same as that for `searched`, which is cheaper
    /// to see than to do.
    #[inline]
    pub fn includes(self, searched: &[u8], uri: &[u8]) -> bool {
        uri.strip_prefix(&searched[..self.prefix_bytes]).is_some_and(|rest| match rest {
            [] => true,
            [next, ..] => !self.is_exact && *next == b'/',
        })
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { here: Entries::Empty, below: None, has_wildcard: false }
    }
}

impl<T: Keyed> Table<T> {
    /// Visits every entry that matches `uri` or what is above it, and says which other URIs have
    /// the same entries. Those have its first segment too, since one first segment is reserved.
    #[inline]
    pub fn for_each_match(&self, uri: &[u8], mut visit: impl FnMut(&T)) -> Alike {
        match self.search(uri, uri, &mut visit) {
            Alike { prefix_bytes: 0, .. } => {
                let rest = uri::split_first(uri).map(|(_, rest)| rest.len());
                Alike { prefix_bytes: uri.len() - rest.unwrap_or(0), is_exact: rest.is_none() }
            }
            alike => alike,
        }
    }

    /// `rest` is the end of `uri` that lies below this node.
    #[inline(always)]
    fn search(&self, uri: &[u8], mut rest: &[u8], visit: &mut impl FnMut(&T)) -> Alike {
        let (mut node, mut alike) = (self, Alike { prefix_bytes: 0, is_exact: false });
        loop {
            node.here.for_each(visit);
            let Some(below) = &node.below else { break };
            let Some((segment, after)) = uri::split_first(rest) else {
                return Alike { prefix_bytes: uri.len(), is_exact: true };
            };
            rest = after;
            if node.has_wildcard && segment != uri::WILDCARD {
                alike = alike.max(Self::search_wildcard(below, uri, rest, visit));
            }
            let Some(child) = below.get(segment) else { break };
            node = child;
        }
        alike.max(Alike { prefix_bytes: uri.len() - rest.len(), is_exact: false })
    }

    /// The recursion is kept out of a search that meets no pattern.
    #[inline(never)]
    fn search_wildcard(
        below: &Children<T>,
        uri: &[u8],
        rest: &[u8],
        visit: &mut impl FnMut(&T),
    ) -> Alike {
        below.get(uri::WILDCARD).expect("its parent says so").search(uri, rest, visit)
    }

    pub fn insert(&mut self, uri: &[u8], entry: T) {
        let mut node = self;
        for segment in uri::segments(uri) {
            node.has_wildcard |= segment == uri::WILDCARD;
            let below = node.below.get_or_insert_with(|| {
                Children::new_with_hasher_and_degree_and_ptr_kind(HASHER.clone(), TRIE_DEGREE)
            });
            if !below.contains_key(segment) {
                let rest = &uri[segment.as_ptr_range().end.addr() - uri.as_ptr().addr()..];
                let mut child = Self::default();
                // It recurses once for each segment, of which a URI has at most 128.
                child.insert(rest, entry);
                return below.insert_mut(segment.into(), child);
            }
            node = below.get_mut(segment).expect("it is there");
        }
        node.here.insert(entry);
    }

    /// Removes the entries with this key that pass the test. A branch that holds nothing else is cut
    /// off whole, without being copied first. Gives `None` if the URI is not there.
    pub fn remove(&mut self, uri: &[u8], key: u64, is_meant: impl Fn(&T) -> bool) -> Option<()> {
        let (mut node, mut branch) = (&*self, None);
        for (depth, segment) in uri::segments(uri).enumerate() {
            let below = node.below.as_ref()?;
            if depth == 0 || below.size() > 1 || !node.here.is_empty() {
                branch = Some((depth, segment));
            }
            node = below.get(segment)?;
        }
        let mut rest = node.here.clone();
        rest.remove(key, &is_meant);
        match branch.filter(|_| rest.is_empty() && node.below.is_none()) {
            None => self.own(uri::segments(uri))?.here = rest,
            Some((depth, segment)) => {
                let Self { below, has_wildcard, .. } = self.own(uri::segments(uri).take(depth))?;
                *has_wildcard &= segment != uri::WILDCARD;
                below.as_mut()?.remove_mut(segment);
                below.take_if(|below| below.is_empty());
            }
        }
        Some(())
    }

    /// Copies the path, except what an earlier edit of this table has copied.
    fn own<'a>(&mut self, mut path: impl Iterator<Item = &'a [u8]>) -> Option<&mut Self> {
        path.try_fold(self, |node, segment| node.below.as_mut()?.get_mut(segment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(table: &Table<usize>, uri: &str) -> Vec<usize> {
        let mut found = Vec::new();
        table.for_each_match(uri.as_bytes(), |&entry| found.push(entry));
        found.sort_unstable();
        found
    }

    #[test]
    fn agrees_with_a_plain_list_and_leaves_nothing_behind() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random_uri = move || {
            (0..rng.usize(..4))
                .map(|_| ["/a", "/b", "//ab", "/*"][rng.usize(..4)])
                .collect::<String>()
        };
        let mut table = Table::default();
        let list: Vec<String> = (0..200).map(|_| random_uri()).collect();
        for (entry, prefix) in list.iter().enumerate() {
            table.insert(prefix.as_bytes(), entry);
        }
        for (removed, prefix) in list.iter().enumerate() {
            let uri = random_uri();
            let expected: Vec<usize> = (removed..list.len())
                .filter(|&entry| uri::matches(list[entry].as_bytes(), uri.as_bytes()))
                .collect();
            assert_eq!(matches(&table, &uri), expected);
            let alike = table.for_each_match(uri.as_bytes(), |_| {});
            assert!(alike.includes(uri.as_bytes(), uri.as_bytes()));
            for other in std::iter::repeat_with(&mut random_uri)
                .take(50)
                .filter(|other| alike.includes(uri.as_bytes(), other.as_bytes()))
            {
                assert_eq!(matches(&table, &other), expected, "{other} is not like {uri}");
                let [first, others] = [&uri, &other].map(|it| uri::segments(it.as_bytes()).next());
                assert_eq!(first, others);
            }
            table.remove(prefix.as_bytes(), removed as u64, |_| true);
        }
        assert!(table.here.is_empty() && table.below.is_none() && !table.has_wildcard);
    }

    #[test]
    fn a_change_leaves_earlier_snapshots_alone() {
        let mut table = Table::default();
        table.insert(b"/a/b", 1);
        let before = table.clone();
        table.remove(b"/a/b", 1, |_| true);
        table.insert(b"/a", 2);
        assert_eq!((matches(&before, "/a/b"), matches(&table, "/a/b")), (vec![1], vec![2]));
    }
}
