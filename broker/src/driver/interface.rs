//! What the event loop needs of a driver.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use fims_wire::stats::Io;
use rustix::event::PollFlags;

use crate::sys::{Awaited, UnixTransport};
use fims_broker_logic::{self as logic, Writer};

pub type Peer = logic::Peer<UnixTransport>;
pub type Worker = logic::Worker<UnixTransport>;

/// The descriptors that the event loop itself waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Wake,
    Timer,
    Listener,
}

/// What a driver does when it has no event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Sleep,
    Poll,
}

/// A wait for room, or for a descriptor's input.
pub struct Watch {
    /// The worker's name for it, among those of its kind.
    pub key: usize,
    /// Keeps open what is waited for.
    pub peer: Arc<Peer>,
    pub event: Awaited,
}

impl Watch {
    /// Small, and unique among all watches.
    pub fn index(&self) -> usize {
        2 * self.key + usize::from(self.event == Awaited::DescriptorInput)
    }

    pub fn source(&self) -> (BorrowedFd<'_>, PollFlags) {
        self.peer.transport.source_of(self.event)
    }

    pub fn fire(self, worker: &mut Worker, writer: &mut impl Writer<UnixTransport>) {
        match self.event {
            Awaited::DescriptorInput => worker.handle_descriptor(writer, self.key),
            _ => worker.handle_room(writer, self.key),
        }
    }
}

/// Which [`Signal`]s have fired, by discriminant.
pub type Signals = [bool; 3];

/// One way of waiting for sockets and moving their bytes. The first two methods carry out the
/// [`Action`](logic::Action)s of the same names.
pub trait Driver {
    fn start_reading(&mut self, worker: &mut Worker, key: usize, peer: Arc<Peer>);
    fn stop_reading(&mut self, worker: &mut Worker, key: usize);

    /// Has the watch [fire](Watch::fire) once its event has come.
    fn watch(&mut self, worker: &mut Worker, watch: Watch);

    /// Has `signal` fire once, when `fd` is readable. `fd` must outlive the next [`wait`](Self::wait).
    fn watch_signal(&mut self, signal: Signal, fd: BorrowedFd<'_>) -> io::Result<()>;

    /// Collects events, and says whether there are any.
    fn wait(&mut self, wait: Wait) -> io::Result<bool>;

    /// Whether any client's bell is left for the next [`wait`](Self::wait) to ring.
    fn has_bells(&self) -> bool {
        false
    }

    /// Tells the worker of the collected events.
    fn dispatch(&mut self, worker: &mut Worker) -> io::Result<Signals>;

    fn writer(&mut self) -> &mut impl Writer<UnixTransport>;

    /// The bytes moved since the last call.
    fn take_moved(&mut self) -> Io;
}

/// The entry for a key in a table that grows to take it.
pub fn entry_at<T>(table: &mut Vec<Option<T>>, key: usize) -> &mut Option<T> {
    if key >= table.len() {
        table.resize_with(key + 1, || None);
    }
    &mut table[key]
}
