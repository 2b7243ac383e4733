//! Everything that the broker decides, with no sockets and no clock.
//!
//! A driver tells a [`Worker`] what happened through its `handle_*` methods and collects
//! [`Action`]s from it. Writes are the exception: they happen under a subscriber's lock, so the
//! driver lends a [`Writer`] that never waits. No write is ever in flight between two calls.
#![forbid(unsafe_code)]

mod access;
mod backlog;
mod bus;
mod courier;
mod gate;
pub mod handover;
#[cfg(all(test, feature = "loom"))]
mod interleavings;
mod outbox;
mod packets;
mod peer;
mod placement;
mod router;
mod session;
mod staging;
mod sync;
mod table;
mod unheard;
mod watchlist;
mod worker;

use std::sync::Arc;

pub(crate) use self::access::Rule;
pub use bus::{Bus, Rules};
pub use packets::{PACKETS_MAX, Packets};
pub use peer::{Credentials, Peer};
pub use worker::Worker;

/// The worker that accepts connections, and on which a quiet bus runs.
pub const ACCEPTING_WORKER: usize = 0;

/// A connection. It closes when the last worker lets go of it, so its number is never reused
/// while anyone could still write to it.
pub trait Socket: Sized {
    /// Ends both directions. What the client has already sent can still be read.
    fn shut_down(&self);

    /// Makes the client's further sends fail. What it has already sent can still be read.
    fn shut_down_input(&self);

    /// For each socket, whether its client can send no more.
    fn hung_up(sockets: &[&Self]) -> Vec<bool>;
}

/// Writes without waiting.
pub trait Writer<S> {
    /// Writes packets in order, until one fails.
    fn write(&mut self, socket: &S, packets: &Packets<'_>) -> Written;
}

/// How far a write got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    /// How many packets are in the socket.
    pub packets: usize,
    /// Why the next one is not, if there is a next one.
    pub stop: Option<Stop>,
}

/// Why a packet was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// There is no room now, in the socket or in the kernel.
    Full,
    /// The socket will never take a packet of this size.
    TooLarge,
    /// The client will read no more.
    Gone,
}

/// A packet that a driver has read.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    /// From [`Action::StartReading`].
    pub key: usize,
    /// Longer than the message limit if the packet was, though perhaps not all of it.
    pub bytes: &'a [u8],
}

/// What a worker wants from its driver, in order.
pub enum Action<S> {
    /// Read the connection, until [`Worker::handle_input_ended`] or
    /// [`Worker::handle_reading_stopped`], after which nothing more is said of `key`.
    StartReading {
        /// Names the connection on this worker.
        key: usize,
        /// Holds the socket open.
        peer: Arc<Peer<S>>,
    },
    /// Hand over what is already read, then call [`Worker::handle_reading_stopped`]. Means
    /// nothing if the input has ended meanwhile.
    StopReading {
        /// From `StartReading`.
        key: usize,
    },
    /// Call [`Worker::handle_writable`] once, when the socket has room or has closed.
    WatchWritable {
        /// Names the backlog on this worker.
        key: usize,
        /// Holds the socket open.
        peer: Arc<Peer<S>>,
    },
    /// Have that worker's driver call [`Worker::handle_wake`].
    Wake {
        /// Its index.
        worker: usize,
    },
    /// Much may have been freed, and the allocator should give it back to the system.
    ReleaseMemory,
    /// The bus is pausing and this worker has no session left, so [`Bus::is_at_rest`] may hold now.
    ReportVacated,
}
