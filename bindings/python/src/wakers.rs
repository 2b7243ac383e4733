//! How the runtime's thread wakes a Python thread or an event loop, without taking the GIL.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::futex;

/// A signal that another thread took does not end the sleep, so Python is asked this often.
const SIGNAL_CHECK: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// A futex, since the standard library's ways to sleep go on after a signal.
#[derive(Default)]
pub struct Sleeper(AtomicU32);

impl Sleeper {
    /// It may return early.
    pub fn sleep(&self) {
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, 0, Some(&SIGNAL_CHECK));
        self.0.swap(0, Ordering::Acquire);
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        if self.0.swap(1, Ordering::Release) == 0 {
            let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
        }
    }
}

/// A descriptor that is readable while operations have been woken, and their tokens.
#[pyclass(frozen, module = "fims._native")]
pub struct Wakeups(Arc<Woken>);

struct Woken {
    event: OwnedFd,
    tokens: Mutex<Vec<u64>>,
}

struct TokenWaker(Arc<Woken>, u64);

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> std::io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Woken { event, tokens: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.event.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        let _ = rustix::io::read(&self.0.event, &mut [0; 8]);
        std::mem::take(&mut self.0.tokens.lock())
    }
}

impl Wakeups {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(TokenWaker(self.0.clone(), token)).into()
    }
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let Self(woken, token) = &*self;
        woken.tokens.lock().push(*token);
        let _ = rustix::io::write(&woken.event, &1u64.to_ne_bytes());
    }
}
