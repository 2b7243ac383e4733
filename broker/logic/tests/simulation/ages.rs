//! What the age limits allow a broker to shed, and forbid it to write.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::client::Message;

/// A message that one subscriber is owed.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    pub is_lossless: bool,
    pub routed_at: Instant,
}

#[derive(Clone, Copy)]
pub struct AgeLimits {
    pub pubs: Option<Duration>,
    pub commands: Option<Duration>,
}

impl AgeLimits {
    /// `later` are those that the subscriber is owed after it.
    pub fn allow_shedding<'a>(
        self,
        one: &Delivery,
        mut later: impl Iterator<Item = &'a Delivery>,
        shed_by: Instant,
    ) -> bool {
        let supersedes = |other: &Delivery| {
            other.is_pub() && other.message.uri == one.message.uri && other.routed_at <= shed_by
        };
        self.limit_for(one).is_some_and(|limit| shed_by - one.routed_at >= limit)
            && (!one.is_pub() || later.any(supersedes))
    }

    /// Checks all that one subscriber was written, each with its time.
    pub fn audit_written(self, written: &[(&Delivery, Instant)]) {
        let mut next_pubs: BTreeMap<&str, Instant> = BTreeMap::new();
        for &(one, written_at) in written.iter().rev() {
            let is_superseded = one.is_pub()
                && (next_pubs.insert(&one.message.uri, one.routed_at))
                    .is_some_and(|routed_at| routed_at <= written_at);
            let since = one.routed_at;
            let is_too_old = self.limit_for(one).is_some_and(|limit| written_at >= since + limit);
            assert!(
                !is_too_old || one.is_lossless || one.is_pub() && !is_superseded,
                "{one:?} was written at the age of {:?}",
                written_at - since
            );
        }
    }

    fn limit_for(self, one: &Delivery) -> Option<Duration> {
        if one.is_pub() { self.pubs } else { self.commands }
    }
}

impl Delivery {
    pub fn is_pub(&self) -> bool {
        self.message.method == "pub"
    }
}
