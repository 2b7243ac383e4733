//! Telling that a signal handler has interrupted the library, with no system call.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

/// While it lives, its thread may hold or await a lock of the library's.
pub struct Entry {
    is_nested: bool,
    of_one_thread: PhantomData<*const ()>,
}

impl Entry {
    /// Call it before taking the lock.
    #[inline(always)]
    pub fn begin() -> Self {
        let is_nested = IS_INSIDE.replace(true);
        compiler_fence(Ordering::SeqCst);
        Self { is_nested, of_one_thread: PhantomData }
    }

    /// Whether the thread was inside already, so that waiting for a lock could be for ever.
    #[inline(always)]
    pub fn is_nested(&self) -> bool {
        self.is_nested
    }
}

impl Drop for Entry {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(Ordering::SeqCst);
        IS_INSIDE.set(self.is_nested);
    }
}
