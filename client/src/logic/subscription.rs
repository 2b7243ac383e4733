//! A subscription as the client keeps it.

use fims_wire::subscription::Subscription;
use fims_wire::{BROKER_NAME, Frame, uri};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnedSubscription {
    uri: Box<[u8]>,
    group: Option<Box<[u8]>>,
    pub_only: bool,
    is_passive: bool,
    pub wants_last_values: bool,
}

impl OwnedSubscription {
    pub fn new<'a>(subscription: impl Into<Subscription<'a>>) -> Self {
        let Subscription { uri, group, pub_only, is_passive, wants_last_values } =
            subscription.into();
        Self {
            uri: uri.into(),
            group: group.map(Into::into),
            pub_only,
            is_passive,
            wants_last_values,
        }
    }

    /// Its entry in a list.
    pub(super) fn to_wire(&self) -> Subscription<'_> {
        let Self { pub_only, is_passive, wants_last_values, .. } = *self;
        let (uri, group) = (&*self.uri, self.group.as_deref());
        Subscription { uri, group, pub_only, is_passive, wants_last_values }
    }

    pub(super) fn group(&self) -> Option<&[u8]> {
        self.group.as_deref()
    }

    pub(super) fn is_to(&self, uri: &[u8]) -> bool {
        uri::segments(uri).eq(uri::segments(&self.uri))
    }

    pub(super) fn names_the_bus(&self) -> bool {
        uri::is_reserved(&self.uri)
    }

    pub(super) fn matches(&self, frame: &Frame<'_>) -> bool {
        (frame.is_pub() || !self.pub_only)
            && uri::matches(&self.uri, frame.uri)
            && (!is_presence(frame) || self.names_the_bus())
    }
}

/// Whether it looks like a `pub` of the broker's own.
pub(super) fn is_presence(frame: &Frame<'_>) -> bool {
    frame.process_name == BROKER_NAME && uri::is_reserved(frame.uri)
}
