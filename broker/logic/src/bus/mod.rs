//! What the workers share.
//!
//! Locks are taken in this order, and never two outboxes at once: the hold on snapshots or on
//! routing, then the parked sessions, the table's editor or the registry, then one peer's outbox or
//! profile. No lock is taken under that of the last values.

mod access;
mod context;
mod entries;
mod last_values;
mod lifecycle;
mod per_worker;
mod presence;
mod registry;
mod routes;
mod table;
mod unheard;

use crossbeam_utils::CachePadded;
use fims_wire::legacy;

use self::access::Access;
pub use self::context::{Action, Context};
pub use self::last_values::{Journal, LastValues};
use self::lifecycle::Lifecycle;
use self::per_worker::PerWorker;
pub use self::presence::Presence;
use self::registry::Registry;
use self::routes::Routes;
pub use self::routes::{Edition, Route};
pub use self::table::Alike;
pub use self::unheard::Unheard;
use crate::types::sync::{AtomicUsize, Mutex};
use crate::types::{Allowances, Settings};

/// One broker's shared state. Each part has its own lock, if it needs one.
pub struct Bus<T> {
    pub settings: Settings,
    /// With it, subscription lists and the answers to them are encrypted as the original does.
    pub legacy_key: Option<legacy::Key>,
    pub access: Access,
    pub registry: Registry<T>,
    pub routes: Routes<T>,
    pub lifecycle: Lifecycle<T>,
    pub workers: Vec<CachePadded<PerWorker<T>>>,
    pub unheard: Mutex<Unheard>,
    /// What all backlogs together are charged.
    pub backlog_bytes: CachePadded<AtomicUsize>,
    pub allowances: Allowances,
    pub last_values: LastValues,
    /// How often a member of a queue group has been picked.
    pub picks: CachePadded<AtomicUsize>,
    /// How many clients have had their messages turned to a descriptor.
    pub descriptors_opened: AtomicUsize,
}

impl<T> Bus<T> {
    /// A bus with no clients, no key, no access rules and no retained prefixes.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            legacy_key: None,
            access: Access::new(),
            registry: Registry::new(),
            routes: Routes::new(),
            lifecycle: Lifecycle::new(),
            workers: (0..settings.workers).map(|_| PerWorker::new().into()).collect(),
            unheard: Mutex::new(Unheard::default()),
            backlog_bytes: AtomicUsize::new(0).into(),
            allowances: Allowances::default(),
            last_values: LastValues::new(Vec::new(), 0),
            picks: AtomicUsize::new(0).into(),
            descriptors_opened: AtomicUsize::new(0),
        }
    }

    /// Begins the shutdown, which ends a pause. The caller wakes the workers.
    pub fn request_stop(&self) {
        self.lifecycle.request_stop(&self.workers);
    }
}
