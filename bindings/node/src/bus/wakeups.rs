//! Which calls have been woken, and a descriptor that is readable while any has.

use std::io;
use std::mem::{replace, take};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

pub type CallId = i64;

pub struct Wakeups {
    pub event: OwnedFd,
    woken: Mutex<Woken>,
}

#[derive(Default)]
struct Woken {
    calls: Vec<CallId>,
    /// The event has been signalled, or the calls are about to be taken without that.
    is_noticed: bool,
}

struct CallWaker(Arc<Wakeups>, CallId);

impl Wakeups {
    pub fn new() -> io::Result<Arc<Self>> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { event, woken: Mutex::default() }))
    }

    pub fn waker(self: &Arc<Self>, call: CallId) -> Waker {
        Arc::new(CallWaker(self.clone(), call)).into()
    }

    pub fn has_any(&self) -> bool {
        !self.woken.lock().calls.is_empty()
    }

    /// Gives the calls that have been woken by the end of `read`.
    pub fn take_after(&self, read: impl FnOnce()) -> Vec<CallId> {
        if replace(&mut self.woken.lock().is_noticed, true) {
            let _ = rustix::io::read(&self.event, &mut [0; 8]);
        }
        read();
        take(&mut *self.woken.lock()).calls
    }
}

/// The thread that reconnects wakes calls too.
impl Wake for CallWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.0.woken.lock();
        woken.calls.push(self.1);
        if !replace(&mut woken.is_noticed, true) {
            // The count is zero, so there is room.
            let _ = rustix::io::write(&self.0.event, &1u64.to_ne_bytes());
        }
    }
}
