//! Telling a forked child from the process that made a client, and the handlers of `fork` and `exit`.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use fims_os::guest::{self, cancellation, forks};

use crate::Error;

/// A child shares its parent's descriptors, and its copy of a lock may be taken for good. So it
/// must check this before it touches either.
pub struct ForkGuard(AtomicUsize);

/// A client, as the process's handlers see it.
pub trait Registered: Send + Sync {
    fn before_fork(&self);

    /// The program is ending, and has not closed it.
    fn at_exit(&self) {}
}

struct Registry {
    clients: Vec<Weak<dyn Registered>>,
    has_handlers: bool,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { clients: Vec::new(), has_handlers: false });

thread_local! {
    /// The lock is held through a fork, so that the child never finds it taken.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> =
        const { Cell::new(None) };
}

impl ForkGuard {
    pub fn new() -> io::Result<Self> {
        forks::watch().map(|()| Self(forks::generation().into()))
    }

    /// It reads a counter, and makes no system call.
    #[inline(always)]
    pub fn is_forked(&self) -> bool {
        self.0.load(Relaxed) != forks::generation()
    }

    #[inline(always)]
    pub fn check(&self) -> Result<(), Error> {
        if self.is_forked() { Err(Error::Forked) } else { Ok(()) }
    }

    /// Lets this process pass from now on.
    pub fn admit(&self) {
        self.0.store(forks::generation(), Relaxed);
    }
}

impl Clone for ForkGuard {
    fn clone(&self) -> Self {
        Self(self.0.load(Relaxed).into())
    }
}

pub fn register(client: Weak<dyn Registered>) -> io::Result<()> {
    guest::with_signals_blocked(|| {
        let Registry { clients, has_handlers } = &mut *registry();
        if !*has_handlers {
            forks::surround(before_fork, after_fork)?;
            guest::at_exit(at_exit);
            *has_handlers = true;
        }
        if clients.len() == clients.capacity() {
            clients.retain(|client| client.strong_count() > 0);
        }
        clients.push(client);
        Ok(())
    })
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn visit(registry: &Registry, visit: fn(&dyn Registered)) {
    let clients = registry.clients.iter().filter_map(Weak::upgrade);
    cancellation::deferred(|| clients.for_each(|client| visit(&*client)));
}

extern "C" fn before_fork() {
    let registry = registry();
    visit(&registry, |client| client.before_fork());
    HELD.set(Some(ManuallyDrop::new(registry)));
}

extern "C" fn after_fork() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn at_exit() {
    // A signal handler may be exiting in the middle of a fork.
    REGISTRY.try_lock().iter().for_each(|registry| visit(registry, |client| client.at_exit()));
}
