//! A subscription as the client keeps it.

use fims_wire::subscription::Subscription;
use fims_wire::{Frame, uri};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnedSubscription {
    uri: Box<[u8]>,
    pub_only: bool,
}

impl OwnedSubscription {
    pub fn new<'a>(subscription: impl Into<Subscription<'a>>) -> Self {
        let Subscription { uri, pub_only } = subscription.into();
        Self { uri: uri.into(), pub_only }
    }

    /// Its entry in the body of a `sub` frame.
    pub(super) fn to_wire(&self) -> Subscription<'_> {
        Subscription { uri: &self.uri, pub_only: self.pub_only }
    }

    pub(super) fn is_to(&self, uri: &[u8]) -> bool {
        uri::segments(uri).eq(uri::segments(&self.uri))
    }

    pub(super) fn matches(&self, frame: &Frame<'_>) -> bool {
        (frame.is_pub() || !self.pub_only) && uri::covers(&self.uri, frame.uri)
    }
}
