//! What a client hears. Sessions, the access rules, the table and the hand-over all use this one
//! type, so a new option is a field here.

use std::ops::Deref;
use std::sync::Arc;

use fims_wire::uri;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    /// Its segments, joined by single slashes.
    pub uri: Arc<[u8]>,
    pub pub_only: bool,
}

impl Subscription {
    /// The same subscription to another URI.
    pub fn at(&self, uri: &[u8]) -> Self {
        Self { uri: canonical(uri), ..self.clone() }
    }

    /// Whether it hears a frame at or below its URI.
    #[inline]
    pub fn hears(&self, is_pub: bool) -> bool {
        is_pub || !self.pub_only
    }

    /// The URI as a client would write it.
    pub fn path(&self) -> Vec<u8> {
        [b"/", &*self.uri].concat()
    }
}

impl From<fims_wire::subscription::Subscription<'_>> for Subscription {
    fn from(entry: fims_wire::subscription::Subscription<'_>) -> Self {
        Self { uri: canonical(entry.uri), pub_only: entry.pub_only }
    }
}

/// One connection's list: sorted, with each URI once, and cheap to clone.
#[derive(Clone, Debug, Default, Eq)]
pub struct Subscriptions(Arc<[Subscription]>);

impl Subscriptions {
    /// Those that the other list does not have.
    pub fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Subscription> {
        self.iter().filter(|one| other.binary_search(one).is_err())
    }
}

impl FromIterator<Subscription> for Subscriptions {
    /// Of two entries for one URI, the one that hears more is kept.
    fn from_iter<I: IntoIterator<Item = Subscription>>(entries: I) -> Self {
        let mut list = Vec::from_iter(entries);
        list.sort_unstable();
        list.dedup_by(|later, earlier| later.uri == earlier.uri);
        Self(list.into())
    }
}

impl PartialEq for Subscriptions {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Deref for Subscriptions {
    type Target = [Subscription];

    fn deref(&self) -> &[Subscription] {
        &self.0
    }
}

fn canonical(uri: &[u8]) -> Arc<[u8]> {
    let mut path = Vec::with_capacity(uri.len() + 1);
    for segment in uri::segments(uri) {
        path.push(b'/');
        path.extend_from_slice(segment);
    }
    path.get(1..).unwrap_or_default().into()
}
