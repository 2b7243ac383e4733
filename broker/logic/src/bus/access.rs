use crate::peer::Peer;
use crate::types::sync::Mutex;
use crate::types::{Permit, Rules, Transport};

/// The access rules in force, with a count of their changes.
pub struct Access(Mutex<(u64, Option<Rules>)>);

impl Access {
    pub(super) fn new() -> Self {
        Self(Mutex::new((0, None)))
    }

    /// The caller wakes the workers, which apply the rules to their open connections.
    pub fn replace(&self, rules: Option<Rules>) {
        let mut access = self.0.lock();
        *access = (access.0 + 1, rules);
    }

    pub fn has_rules(&self) -> bool {
        self.0.lock().1.is_some()
    }

    pub fn changes(&self) -> u64 {
        self.0.lock().0
    }

    /// Gives `None` when there are no rules.
    pub fn permit(&self, peer: &Peer<impl Transport>) -> Option<Permit> {
        let rules = self.0.lock().1.clone()?;
        Some(rules.permit(peer.credentials, || peer.transport.groups()))
    }
}
