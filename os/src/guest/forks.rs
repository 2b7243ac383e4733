//! Noticing the C library's `fork` with no system call.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static COUNT: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicUsize = AtomicUsize::new(1);

/// Changes in both processes at each fork, once [`watch`] has been called.
#[inline(always)]
pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Changes only in the child, so it tells a process from its ancestors. It is never 0.
#[inline(always)]
pub fn generation() -> usize {
    GENERATION.load(Relaxed)
}

/// Has forks counted from now on.
pub fn watch() -> io::Result<()> {
    extern "C" fn in_parent() {
        COUNT.fetch_add(1, Relaxed);
    }
    extern "C" fn in_child() {
        COUNT.fetch_add(1, Relaxed);
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: the handlers are safe to call, and the C library forgets them if they are unloaded.
    static ERRNO: LazyLock<i32> =
        LazyLock::new(|| unsafe { libc::pthread_atfork(None, Some(in_parent), Some(in_child)) });
    outcome(*ERRNO)
}

/// Has each fork call `before`, and then `after` in both processes.
pub fn surround(before: extern "C" fn(), after: extern "C" fn()) -> io::Result<()> {
    // SAFETY: the same.
    outcome(unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) })
}

/// It differs in a child that has become a daemon.
pub fn session_id() -> i32 {
    // SAFETY: it takes and gives only numbers. rustix must not meet the 0 of another namespace.
    unsafe { libc::getsid(0) }
}

fn outcome(errno: i32) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}
