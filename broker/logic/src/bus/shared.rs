use crossbeam_utils::CachePadded;
use fims_wire::legacy;

use super::access::Access;
use super::last_values::LastValues;
use super::lifecycle::Lifecycle;
use super::per_worker::PerWorker;
use super::registry::Registry;
use super::routes::Routes;
use super::unheard::Unheard;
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
        }
    }

    /// Begins the shutdown, which ends a pause. The caller wakes the workers.
    pub fn request_stop(&self) {
        self.lifecycle.request_stop(&self.workers);
    }
}
