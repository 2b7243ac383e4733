//! One worker's view of the world, which all of its parts are lent.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::Bus;
use crate::peer::Peer;

pub struct Context<T> {
    pub bus: Arc<Bus<T>>,
    /// The worker's index.
    pub worker: usize,
    /// The time of the event being handled.
    pub now: Instant,
    pub actions: VecDeque<Action<T>>,
}

/// What a worker wants from its driver, in order.
pub enum Action<T> {
    /// Read the connection, until `handle_input_ended` or `handle_reading_stopped`, after which
    /// nothing more is said of `key`.
    StartReading {
        /// Names the connection on this worker.
        key: usize,
        /// Keeps the transport open.
        peer: Arc<Peer<T>>,
    },
    /// Pass on what is already read, then call `handle_reading_stopped`. It means nothing if the
    /// input has ended meanwhile.
    StopReading { key: usize },
    /// Call `handle_room` once, when the transport can take more or has closed.
    AwaitRoom {
        /// Names the backlog on this worker.
        key: usize,
        /// Keeps the transport open.
        peer: Arc<Peer<T>>,
    },
    /// Call `handle_descriptor` once, when the client's descriptor has a packet or the transport has
    /// closed.
    AwaitDescriptor {
        /// Names the wait on this worker.
        key: usize,
        /// Keeps the transport open.
        peer: Arc<Peer<T>>,
    },
    /// Have that worker's driver call `handle_wake`.
    Wake { worker: usize },
    /// Much may have been freed, and the allocator should give it back to the system.
    ReleaseMemory,
    /// The bus is pausing and this worker has no session left, so the bus may be at rest now.
    ReportVacated,
}
