//! What workers synchronise with, in one place so that loom can stand in for it.

#[cfg(not(all(test, feature = "loom")))]
use std::sync as base;
use std::sync::{Arc, PoisonError};

pub use base::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering};
pub use base::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};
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

/// The same, for a lock that guards no data and that many can hold at once.
pub struct RwLock(base::RwLock<()>);

impl RwLock {
    pub fn new() -> Self {
        Self(base::RwLock::new(()))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, ()> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, ()> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An immutable value that is read without a lock and replaced whole.
#[cfg(not(all(test, feature = "loom")))]
pub type Swappable<T> = arc_swap::ArcSwap<T>;

/// What loading a [`Swappable`] gives.
#[cfg(not(all(test, feature = "loom")))]
pub type Loaded<T> = arc_swap::Guard<Arc<T>>;

#[cfg(all(test, feature = "loom"))]
pub type Loaded<T> = Arc<T>;

#[cfg(all(test, feature = "loom"))]
pub struct Swappable<T>(Mutex<Arc<T>>);

#[cfg(all(test, feature = "loom"))]
impl<T> Swappable<T> {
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
