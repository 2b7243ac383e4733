//! The thin layer that moves bytes for the [logic](crate::logic). All `unsafe` is here.
#![allow(unsafe_code)]

mod bell;
mod channel;
mod connection;
mod epoll;
mod event_loop;
pub mod host;
mod listener;
mod memory;
mod owned_path;
mod reader;
mod uring;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fims_wire::stats::Io;

pub use self::bell::{Bell, Patience, stopping};
pub use self::channel::{Channel, Incoming};
pub use self::connection::Connection;
pub use self::listener::Listener;
pub use self::owned_path::beside;
use crate::IoDriver;
use crate::logic::{self, Bus, Rules, Writer};

type Peer = logic::Peer<Connection>;
type Worker = logic::Worker<Connection>;

/// How many bytes a worker registered with the kernel, or why none.
pub type Registration = Result<usize, String>;

/// What all worker threads hold.
pub struct Shared {
    pub bus: Arc<Bus<Connection>>,
    rules: Rules,
    /// One for each worker.
    bells: Vec<Bell>,
    /// How often each has answered its bell.
    answers: Vec<AtomicU64>,
    /// Rung for [`Action::ReportVacated`](logic::Action::ReportVacated).
    pub vacated: Bell,
    /// Rung when the shutdown begins, and never cleared.
    pub stopping: Bell,
}

impl Shared {
    pub fn new(bus: Bus<Connection>) -> io::Result<Self> {
        let rules = bus.rules;
        let bells = (0..rules.workers).map(|_| Bell::new()).collect::<io::Result<_>>()?;
        Ok(Self {
            bus: Arc::new(bus),
            rules,
            bells,
            answers: (0..rules.workers).map(|_| AtomicU64::new(0)).collect(),
            vacated: Bell::new()?,
            stopping: Bell::new()?,
        })
    }

    pub fn request_stop(&self) {
        self.bus.request_stop();
        self.stopping.ring();
        self.wake_all();
    }

    pub fn answers(&self) -> Vec<u64> {
        self.answers.iter().map(|count| count.load(Ordering::Relaxed)).collect()
    }

    pub fn wake_all(&self) {
        self.bells.iter().for_each(Bell::ring);
    }
}

/// What one worker thread is to do.
pub struct Assignment {
    pub shared: Arc<Shared>,
    pub index: usize,
    pub driver: IoDriver,
    pub cpu: Option<usize>,
    pub listener: Option<Arc<Listener>>,
    pub busy_poll: Duration,
}

/// The descriptors that the event loop itself waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Signal {
    Bell,
    Timer,
    Listener,
}

/// Which [`Signal`]s have fired, by discriminant.
type Signals = [bool; 3];

/// One way of waiting for sockets and moving their bytes. The first three methods carry out the
/// [`Action`](logic::Action)s of the same names.
trait Driver {
    fn start_reading(&mut self, worker: &mut Worker, key: usize, peer: Arc<Peer>);
    fn stop_reading(&mut self, worker: &mut Worker, key: usize);
    fn watch_writable(&mut self, worker: &mut Worker, key: usize, peer: Arc<Peer>);

    /// Has `signal` fire once, when `fd` is readable. `fd` must outlive the next [`wait`](Self::wait).
    fn watch_signal(&mut self, signal: Signal, fd: BorrowedFd<'_>) -> io::Result<()>;

    /// Collects events, and says whether there are any.
    fn wait(&mut self, may_sleep: bool) -> io::Result<bool>;

    /// Tells the worker of the collected events.
    fn dispatch(&mut self, worker: &mut Worker) -> io::Result<Signals>;

    fn writer(&mut self) -> &mut impl Writer<Connection>;

    /// The bytes moved since the last call.
    fn take_moved(&mut self) -> Io;
}

/// A worker thread's whole life. It sends on `ready` if its driver starts.
pub fn run_worker(assignment: Assignment, ready: mpsc::Sender<Registration>) -> io::Result<()> {
    /// However one worker ends, the rest must not go on without it.
    struct StopAll(Arc<Shared>);
    impl Drop for StopAll {
        fn drop(&mut self) {
            self.0.request_stop();
        }
    }
    let _stop_all = StopAll(assignment.shared.clone());

    if let Some(Err(error)) = assignment.cpu.map(host::pin_to) {
        tracing::warn!("worker {} is not pinned to a CPU: {error}", assignment.index);
    }
    // One byte more than any frame, so that a longer packet shows as too long instead of cut.
    let buffer_bytes = assignment.shared.rules.message_bytes_max + 1;
    let generation = match assignment.driver {
        IoDriver::Auto | IoDriver::Uring => uring::Generation::Recent,
        IoDriver::Uring510 => uring::Generation::Linux510,
        IoDriver::Epoll => {
            let unregistered = Err("epoll has no registered buffers".to_owned());
            return event_loop::run(
                epoll::Epoll::new(buffer_bytes)?,
                &assignment,
                ready,
                unregistered,
            );
        }
    };
    let (driver, registration) = uring::Uring::new(generation, buffer_bytes, assignment.index)?;
    event_loop::run(driver, &assignment, ready, registration)
}

/// The entry for a key in a table that grows to hold it.
fn entry_at<T>(table: &mut Vec<Option<T>>, key: usize) -> &mut Option<T> {
    if key >= table.len() {
        table.resize_with(key + 1, || None);
    }
    &mut table[key]
}
