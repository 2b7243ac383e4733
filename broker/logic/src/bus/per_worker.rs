use std::sync::Arc;
use std::time::Instant;

use crossbeam_queue::SegQueue;
use fims_wire::stats::Io;

use crate::peer::{Peer, Session};
use crate::types::sync::Mutex;

/// What other threads may leave for one worker, or learn of it.
pub struct PerWorker<T> {
    /// Sessions that it is to read from now on.
    pub arrivals: SegQueue<Session<T>>,
    /// Subscribers that it holds senders back for, and that may have made room.
    pub relieved: SegQueue<Arc<Peer<T>>>,
    /// The share of a core that it last used, and when.
    pub load: Mutex<Option<(f32, Instant)>>,
    /// What its driver has moved.
    pub io: Mutex<Io>,
}

impl<T> PerWorker<T> {
    pub(super) fn new() -> Self {
        Self {
            arrivals: SegQueue::new(),
            relieved: SegQueue::new(),
            load: Mutex::new(None),
            io: Mutex::new(Io::default()),
        }
    }
}
