use std::sync::{Arc, Weak};

use fims_wire::Dialect;
use fims_wire::extension::Features;
use itertools::Itertools;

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
    /// It can be told that a message which it gets is another member's job.
    pub knows_jobs: bool,
}

impl<T> Target<T> {
    #[inline]
    pub fn of(Route { subscription, peer, dialect }: &Route<T>) -> Self {
        let Subscription { group, is_passive, .. } = subscription;
        let (index, dialect, group, is_passive) =
            (peer.index, *dialect, group.clone(), *is_passive);
        let knows_jobs = group.is_some() && peer.features().contains(Features::JOBS);
        Self { peer: Arc::downgrade(peer), index, dialect, group, is_passive, knows_jobs }
    }

    /// Whether some member that knows jobs could get a message without being picked for it.
    pub fn overlap(targets: &[Self]) -> bool {
        targets.iter().any(|target| target.knows_jobs)
            && (targets.iter().sorted_unstable_by_key(|it| (it.index, &it.group)).tuple_windows())
                .any(|(a, b)| a.index == b.index && a.group != b.group)
    }

    /// Puts those that are in no group first, and each group's members together.
    pub fn sort(targets: &mut [Self]) {
        targets.sort_unstable_by(|a, b| a.group.cmp(&b.group));
    }
}
