//! Single subscriptions, on top of a protocol that can only replace them all.

use fims_wire::subscription::{Refusal, Subscription};

use super::queues::QueueId;
use super::subscription::OwnedSubscription;
use crate::Error;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    subscription: OwnedSubscription,
    /// Where its messages go. `None` for the replies.
    queue: Option<QueueId>,
}

enum Removal {
    Nothing,
    Uri(Box<[u8]>),
    AllOf(QueueId),
}

/// A change to the subscriptions, which takes effect whole or not at all.
pub struct Edit {
    removal: Removal,
    additions: Vec<Entry>,
}

impl Edit {
    pub fn none() -> Self {
        Self { removal: Removal::Nothing, additions: Vec::new() }
    }

    pub fn add(queue: QueueId, subscription: OwnedSubscription) -> Self {
        Self { additions: vec![Entry { subscription, queue: Some(queue) }], ..Self::none() }
    }

    pub fn remove(uri: &[u8]) -> Self {
        Self { removal: Removal::Uri(uri.into()), ..Self::none() }
    }

    pub fn replace(queue: QueueId, list: impl IntoIterator<Item = OwnedSubscription>) -> Self {
        let entry = |subscription| Entry { subscription, queue: Some(queue) };
        Self { removal: Removal::AllOf(queue), additions: list.into_iter().map(entry).collect() }
    }

    pub(super) fn only_removes(&self) -> bool {
        self.additions.is_empty()
    }

    /// The queue that it adds to.
    pub(super) fn queue(&self) -> Option<QueueId> {
        self.additions.first()?.queue
    }

    /// The queue whose subscriptions it replaces, and the new ones.
    pub(super) fn replacement(
        &self,
    ) -> Option<(QueueId, impl Iterator<Item = &OwnedSubscription>)> {
        let Removal::AllOf(queue) = self.removal else { return None };
        Some((queue, self.additions.iter().map(|entry| &entry.subscription)))
    }

    fn removes(&self, entry: &Entry) -> bool {
        match &self.removal {
            Removal::Nothing => false,
            Removal::Uri(uri) => entry.queue.is_some() && entry.subscription.is_to(uri),
            Removal::AllOf(queue) => entry.queue == Some(*queue),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct SubscriptionList {
    /// Sorted, with no repeats.
    entries: Vec<Entry>,
    reply_prefix: String,
    /// The URIs that this connection's broker would refuse the whole list for.
    withheld: Vec<Box<[u8]>>,
}

impl SubscriptionList {
    pub fn new(reply_prefix: String) -> Self {
        Self { entries: Vec::new(), reply_prefix, withheld: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.iter().all(|entry| self.is_withheld(entry))
    }

    /// Leaves out what the access rules no longer allow, if that is why the list was refused, and
    /// gives its URI. What an edit adds is refused with the edit.
    pub fn withhold(&mut self, refusal: &Error, edit: &Edit) -> Option<Box<[u8]>> {
        let Error::Refused(words) = refusal else { return None };
        let uri = words.as_bytes().strip_prefix(&Refusal::NotAllowed(b"").to_answer()[..])?;
        let is_refused = |entry: &Entry| entry.subscription.is_to(uri);
        let is_sent = self.entries.iter().any(|it| is_refused(it) && !self.is_withheld(it));
        (is_sent && !edit.additions.iter().any(is_refused)).then(|| self.withhold_uri(uri))?;
        Some(uri.into())
    }

    pub fn withhold_uri(&mut self, uri: &[u8]) {
        // The next request then subscribes to replies again, and is told why it cannot.
        self.entries.retain(|entry| entry.queue.is_some() || !entry.subscription.is_to(uri));
        self.withheld.push(uri.into());
    }

    /// For a new connection, whose rules may differ.
    pub fn withhold_nothing(&mut self) {
        self.withheld.clear();
    }

    pub fn withheld(&self) -> &[Box<[u8]>] {
        &self.withheld
    }

    fn is_withheld(&self, entry: &Entry) -> bool {
        self.withheld.iter().any(|uri| entry.subscription.is_to(uri))
    }

    pub fn reply_prefix(&self) -> &str {
        &self.reply_prefix
    }

    /// The edit that subscribes to replies, unless it has been made.
    pub fn reply_subscription(&self) -> Option<Edit> {
        self.entries.iter().all(|entry| entry.queue.is_some()).then(|| {
            let subscription = OwnedSubscription::new(Subscription::to(&self.reply_prefix));
            Edit { additions: vec![Entry { subscription, queue: None }], ..Edit::none() }
        })
    }

    /// Whether the edit subscribes to replies, and that has been done.
    pub fn has_replies_of(&self, edit: &Edit) -> bool {
        matches!(&edit.additions[..], [only] if only.queue.is_none() && self.entries.contains(only))
    }

    pub fn edited(&self, edit: &Edit) -> Self {
        let kept = self.entries.iter().filter(|entry| !edit.removes(entry));
        let mut entries: Vec<_> = kept.chain(&edit.additions).cloned().collect();
        entries.sort();
        entries.dedup();
        let mut withheld = self.withheld.clone();
        withheld.retain(|uri| !edit.additions.iter().any(|entry| entry.subscription.is_to(uri)));
        Self { entries, reply_prefix: self.reply_prefix.clone(), withheld }
    }

    pub fn names_the_bus(&self) -> bool {
        self.entries.iter().any(|entry| entry.subscription.names_the_bus())
    }

    /// What the broker is to be sent. After an edit only its additions ask for last values, since
    /// the others have had theirs.
    pub fn to_wire(&self, after: Option<&Edit>) -> Vec<Subscription<'_>> {
        let mut list = Vec::new();
        for entry in self.entries.iter().filter(|entry| !self.is_withheld(entry)) {
            let mut wire = entry.subscription.to_wire();
            wire.wants_last_values &= after.is_none_or(|edit| edit.additions.contains(entry));
            list.push(wire);
        }
        list.dedup();
        // A broker refuses an empty list, and nothing is sent to this URI unasked.
        if list.is_empty() {
            list.push(Subscription::to(&self.reply_prefix));
        }
        list
    }
}
