//! The last values as they stood at one moment, and how far one reader has come through them.

use std::ops::Bound;
use std::sync::Arc;

use super::last_value::{Key, LastValue, Values};
use super::subscription::{Subscription, Subscriptions};

/// What one step may spend, in comparisons of a key with a subscription, so that it holds up nobody.
const COMPARISONS_MAX: usize = 256;

/// Which last values a list of subscriptions hears.
#[derive(Clone)]
pub struct Selection {
    /// Without a list, all of them.
    list: Option<Subscriptions>,
    /// Every key that is heard begins with just one of these, which are in order.
    stems: Arc<[Key]>,
}

#[derive(Clone)]
pub struct Snapshot {
    /// An older one's is lower.
    pub number: u64,
    pub values: Values,
    pub selection: Selection,
    /// The values before this key have been dealt with. It is `None` once all have.
    pub next: Option<Key>,
    /// How many values from there on have had their ages sent.
    pub announced: usize,
}

impl Selection {
    pub fn all() -> Self {
        Self { list: None, stems: [Key::default()].into() }
    }

    pub fn of(list: Subscriptions) -> Self {
        let mut stems: Vec<&[u8]> = list.iter().map(Subscription::stem).collect();
        stems.sort_unstable();
        stems.dedup_by(|later, earlier| later.starts_with(earlier));
        Self { stems: stems.into_iter().map(Key::from).collect(), list: Some(list) }
    }

    pub fn list(&self) -> Option<&Subscriptions> {
        self.list.as_ref()
    }

    /// How many of the [`candidates`](Self::candidates) one step may look at.
    pub fn step_max(&self) -> usize {
        COMPARISONS_MAX.div_ceil(self.list.as_ref().map_or(1, |list| list.len().max(1)))
    }

    /// The values from this key on that it could hear, in order.
    pub fn candidates<'a>(
        &'a self,
        values: &'a Values,
        from: &'a [u8],
    ) -> impl Iterator<Item = (&'a Key, &'a Arc<LastValue>)> {
        let stems =
            self.stems.iter().filter(move |stem| from < &stem[..] || from.starts_with(stem));
        stems.flat_map(move |stem| {
            let range = (Bound::Included(from.max(stem)), Bound::Unbounded);
            values.range::<[u8], _>(range).take_while(|(key, _)| key.starts_with(stem))
        })
    }

    pub fn hears(&self, key: &[u8]) -> bool {
        self.list.as_ref().is_none_or(|list| list.iter().any(|one| one.hears_pub_to(key)))
    }
}

impl Snapshot {
    /// The values that have yet to be written.
    pub fn rest(&self) -> impl Iterator<Item = (&Key, &Arc<LastValue>)> {
        let candidates =
            self.next.iter().flat_map(|next| self.selection.candidates(&self.values, next));
        candidates.filter(|(key, _)| self.selection.hears(key))
    }
}
