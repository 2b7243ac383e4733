//! What the worker threads have in common, and what each is given.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::IoDriver;
use crate::sys::{EventFd, Listener, UnixTransport, WaitLimit};
use fims_broker_logic::Bus;

/// The bus, and the means to wake those who serve it.
pub struct Runtime {
    pub bus: Arc<Bus<UnixTransport>>,
    /// One for each worker.
    pub(super) wakers: Vec<Waker>,
    /// Notified for [`Action::ReportVacated`](fims_broker_logic::Action::ReportVacated).
    pub vacated: EventFd,
    /// Notified for [`Action::ReleaseMemory`](fims_broker_logic::Action::ReleaseMemory).
    pub memory_freed: EventFd,
    /// Notified when the shutdown begins, and never cleared.
    pub stopping: EventFd,
}

pub(super) struct Waker {
    pub event: EventFd,
    pub wakes_handled: AtomicU64,
}

impl Runtime {
    pub fn new(bus: Bus<UnixTransport>) -> io::Result<Self> {
        let waker = |_| Ok(Waker { event: EventFd::new()?, wakes_handled: AtomicU64::new(0) });
        Ok(Self {
            wakers: (0..bus.settings.workers).map(waker).collect::<io::Result<_>>()?,
            bus: Arc::new(bus),
            vacated: EventFd::new()?,
            memory_freed: EventFd::new()?,
            stopping: EventFd::new()?,
        })
    }

    pub fn request_stop(&self) {
        self.bus.request_stop();
        self.stopping.notify();
        self.wake_all();
    }

    /// For a wait that ends after this time, or when the shutdown begins.
    pub fn limit(&self, time: Option<Duration>) -> WaitLimit<'_> {
        WaitLimit { until: time.map(|time| Instant::now() + time), stop: Some(&self.stopping) }
    }

    /// For each worker, how often it has been woken and has dealt with that.
    pub fn wakes_handled(&self) -> Vec<u64> {
        self.wakers.iter().map(|waker| waker.wakes_handled.load(Ordering::Relaxed)).collect()
    }

    pub fn wake_all(&self) {
        self.wakers.iter().for_each(|waker| waker.event.notify());
    }
}

/// What one worker thread is to do.
pub struct Assignment {
    pub runtime: Arc<Runtime>,
    pub index: usize,
    pub driver: IoDriver,
    pub cpu: Option<usize>,
    pub listener: Option<Arc<Listener>>,
    pub busy_poll: Duration,
}
