//! What a client hears. Sessions, the access rules, the table and the hand-over all use this one
//! type, so a new option is a field here.

use std::ops::Deref;
use std::sync::Arc;

use arrayvec::ArrayVec;
use fims_wire::FIELD_BYTES_MAX;
use fims_wire::subscription::Subscription as Entry;
use fims_wire::uri::{self, WILDCARD};
use itertools::{EitherOrBoth, Itertools};

/// A queue group's name, behind a thin pointer since most subscriptions have none.
pub type Group = Arc<String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    /// Its segments, joined by single slashes. It may be a pattern.
    pub uri: Arc<[u8]>,
    pub group: Option<Group>,
    pub is_passive: bool,
    pub pub_only: bool,
}

impl Subscription {
    /// Whether it hears a frame that its URI matches.
    #[inline]
    pub fn hears(&self, is_pub: bool) -> bool {
        is_pub || !self.pub_only
    }

    /// Whether it may hear what the broker itself publishes.
    pub fn names_the_bus(&self) -> bool {
        uri::is_reserved(&self.uri)
    }

    /// Whether it hears a `pub` to this URI.
    pub fn hears_pub_to(&self, uri: &[u8]) -> bool {
        uri::matches(&self.uri, uri) && (self.names_the_bus() || !uri::is_reserved(uri))
    }

    pub fn is_pattern(&self) -> bool {
        self.uri.contains(&b'*')
    }

    /// Its segments before the first wildcard.
    pub fn stem(&self) -> &[u8] {
        let end = self.uri.iter().position(|&byte| byte == b'*');
        &self.uri[..end.map_or(self.uri.len(), |end| end.saturating_sub(1))]
    }

    /// The subscription that hears just what this one hears at or below the prefix, if anything.
    pub fn within(&self, prefix: &[u8]) -> Option<Self> {
        let narrower = |pair| match pair {
            EitherOrBoth::Both(own, other) => (own == other || own == WILDCARD).then_some(other),
            EitherOrBoth::Left(only) | EitherOrBoth::Right(only) => Some(only),
        };
        let pairs = uri::segments(&self.uri).zip_longest(uri::segments(prefix));
        let segments: Vec<&[u8]> = pairs.map(narrower).collect::<Option<_>>()?;
        Some(Self { uri: segments.join(&b'/').into(), ..self.clone() })
            .filter(|part| part.names_the_bus() == self.names_the_bus())
    }

    /// The URI as a client would write it.
    pub fn path(&self) -> Vec<u8> {
        [b"/", &*self.uri].concat()
    }
}

impl From<Entry<'_>> for Subscription {
    fn from(entry: Entry<'_>) -> Self {
        let Entry { uri, group, is_passive, pub_only, .. } = entry;
        let group = group.map(|name| String::from_utf8_lossy(name).into_owned().into());
        Self { uri: canonical(uri)[..].into(), group, is_passive, pub_only }
    }
}

/// One connection's list: sorted, with no repeats, and cheap to clone.
#[derive(Clone, Debug, Default, Eq)]
pub struct Subscriptions(Arc<[Subscription]>);

impl Subscriptions {
    /// Those that the other list does not have.
    pub fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Subscription> {
        self.iter().filter(|one| other.binary_search(one).is_err())
    }
}

impl FromIterator<Subscription> for Subscriptions {
    /// Of two entries that differ only in `pub_only`, the one that hears more is kept.
    fn from_iter<I: IntoIterator<Item = Subscription>>(entries: I) -> Self {
        let mut list = Vec::from_iter(entries);
        list.sort_unstable();
        list.dedup_by(|a, b| (&a.uri, &a.group, a.is_passive) == (&b.uri, &b.group, b.is_passive));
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

/// The segments, joined by single slashes. The URI must be no longer than a field of a frame.
pub fn canonical(uri: &[u8]) -> ArrayVec<u8, FIELD_BYTES_MAX> {
    let mut joined = ArrayVec::new();
    for segment in uri::segments(uri) {
        if !joined.is_empty() {
            joined.push(b'/');
        }
        joined.try_extend_from_slice(segment).expect("it is no longer than the URI");
    }
    joined
}
