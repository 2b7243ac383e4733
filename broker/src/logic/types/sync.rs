//! What workers synchronise with, in one place so that loom can stand in for it.

#[cfg(not(all(test, feature = "loom")))]
use std::sync as base;
use std::sync::{Arc, PoisonError};

pub use base::MutexGuard;
pub use base::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering};
#[cfg(all(test, feature = "loom"))]
use loom::sync as base;

/// A lock that a failed worker does not poison: the others still have to shut down in order.
pub struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An immutable value that is read without a lock and replaced whole.
#[cfg(not(all(test, feature = "loom")))]
pub type Snapshot<T> = arc_swap::ArcSwap<T>;

/// What loading a [`Snapshot`] gives.
#[cfg(not(all(test, feature = "loom")))]
pub type Loaded<T> = arc_swap::Guard<Arc<T>>;

#[cfg(all(test, feature = "loom"))]
pub type Loaded<T> = Arc<T>;

#[cfg(all(test, feature = "loom"))]
pub struct Snapshot<T>(Mutex<Arc<T>>);

#[cfg(all(test, feature = "loom"))]
impl<T> Snapshot<T> {
    pub fn new(value: Arc<T>) -> Self {
        Self(Mutex::new(value))
    }

    pub fn load(&self) -> Arc<T> {
        self.0.lock().clone()
    }

    pub fn store(&self, value: Arc<T>) {
        *self.0.lock() = value;
    }
}

pub fn snapshot_of<T>(value: T) -> Snapshot<T> {
    Snapshot::new(Arc::new(value))
}
