//! The entries at one URI: an immutable list that splits by key when it grows, so that a change
//! copies little even if thousands of clients subscribe there. Visiting them allocates nothing.

use std::sync::Arc;

const BRANCH_BITS: u32 = 4;
const BRANCHES: usize = 1 << BRANCH_BITS;

/// A longer list is split.
const LIST_MAX: usize = 32;

/// Few entries at one URI have the same key.
pub trait Keyed: Clone {
    fn key(&self) -> u64;
}

#[derive(Clone)]
pub enum Entries<T> {
    Empty,
    List(Arc<[T]>),
    /// By the next bits of the key, from the lowest up.
    Split(Arc<[Self; BRANCHES]>),
}

impl<T: Keyed> Entries<T> {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub fn for_each(&self, visit: &mut impl FnMut(&T)) {
        match self {
            Self::Empty => {}
            Self::List(list) => list.iter().for_each(visit),
            Self::Split(branches) => Self::for_each_in(branches, visit),
        }
    }

    pub fn insert(&mut self, entry: T) {
        self.insert_below(0, entry);
    }

    /// Removes those with this key that pass the test.
    pub fn remove(&mut self, key: u64, is_meant: &impl Fn(&T) -> bool) {
        self.remove_below(0, key, is_meant);
    }

    #[inline(never)]
    fn for_each_in(branches: &[Self; BRANCHES], visit: &mut impl FnMut(&T)) {
        branches.iter().for_each(|branch| branch.for_each(visit));
    }

    /// `used` is how many of the key's bits have led here.
    fn insert_below(&mut self, used: u32, entry: T) {
        match self {
            Self::Empty => *self = Self::List([entry].into()),
            Self::List(list) if list.len() < LIST_MAX || used == u64::BITS => {
                *list = list.iter().cloned().chain([entry]).collect();
            }
            Self::List(list) => {
                let mut split = Self::Split([const { Self::Empty }; BRANCHES].into());
                list.iter().cloned().chain([entry]).for_each(|one| split.insert_below(used, one));
                *self = split;
            }
            Self::Split(branches) => {
                let branch = &mut Arc::make_mut(branches)[branch_of(entry.key(), used)];
                branch.insert_below(used + BRANCH_BITS, entry);
            }
        }
    }

    fn remove_below(&mut self, used: u32, key: u64, is_meant: &impl Fn(&T) -> bool) {
        let is_empty = match self {
            Self::Empty => true,
            Self::List(list) => {
                let stays = |entry: &&T| entry.key() != key || !is_meant(entry);
                *list = list.iter().filter(stays).cloned().collect();
                list.is_empty()
            }
            Self::Split(branches) => {
                let branch = &mut Arc::make_mut(branches)[branch_of(key, used)];
                branch.remove_below(used + BRANCH_BITS, key, is_meant);
                branches.iter().all(Self::is_empty)
            }
        };
        if is_empty {
            *self = Self::Empty;
        }
    }
}

fn branch_of(key: u64, used: u32) -> usize {
    (key >> used) as usize % BRANCHES
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Keyed for usize {
        fn key(&self) -> u64 {
            *self as u64
        }
    }

    fn sorted(entries: &Entries<usize>) -> Vec<usize> {
        let mut all = Vec::new();
        entries.for_each(&mut |&entry| all.push(entry));
        all.sort_unstable();
        all
    }

    fn longest_list(entries: &Entries<usize>) -> usize {
        match entries {
            Entries::Empty => 0,
            Entries::List(list) => list.len(),
            Entries::Split(branches) => branches.iter().map(longest_list).max().unwrap(),
        }
    }

    #[test]
    fn a_crowd_is_kept_in_short_lists_and_leaves_nothing_behind() {
        for step in [1, 1 << 40] {
            let keys: Vec<usize> = (0..2000).map(|n| n * step).collect();
            let mut entries = Entries::Empty;
            keys.iter().for_each(|&key| entries.insert(key));
            let snapshot = entries.clone();
            assert!(longest_list(&entries) <= LIST_MAX);
            keys[..1500].iter().for_each(|&key| entries.remove(key as u64, &|_| true));
            assert_eq!(
                (sorted(&entries), sorted(&snapshot)),
                (keys[1500..].to_vec(), keys.clone())
            );
            keys.iter().for_each(|&key| entries.remove(key as u64, &|_| true));
            assert!(entries.is_empty());
        }
    }

    #[test]
    fn one_key_can_have_more_entries_than_a_list_holds() {
        let mut entries = Entries::Empty;
        (0..255).for_each(|_| entries.insert(7));
        entries.remove(7, &|_| false);
        assert_eq!(sorted(&entries), [7; 255]);
        entries.remove(7, &|_| true);
        assert!(entries.is_empty());
    }
}
