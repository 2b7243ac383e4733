use std::sync::{Arc, Weak};

use fims_wire::Dialect;

use crate::bus::Route;
use crate::peer::Peer;
use crate::types::{Group, Subscription};

/// One subscriber of a message.
pub struct Target<T> {
    /// Weak, or a client that has left would stay open until this worker next routes.
    pub peer: Weak<Peer<T>>,
    /// The peer's own.
    pub index: usize,
    pub dialect: Dialect,
    pub group: Option<Group>,
    pub is_passive: bool,
}

impl<T> Target<T> {
    #[inline]
    pub fn of(Route { subscription, peer, dialect }: &Route<T>) -> Self {
        let Subscription { group, is_passive, .. } = subscription;
        let (index, dialect, group, is_passive) =
            (peer.index, *dialect, group.clone(), *is_passive);
        Self { peer: Arc::downgrade(peer), index, dialect, group, is_passive }
    }

    /// Puts those that are in no group first, and each group's members together.
    pub fn sort(targets: &mut [Self]) {
        targets.sort_unstable_by(|a, b| a.group.cmp(&b.group));
    }
}
