//! The queue between the bus's thread and NATS's, in one direction. Nobody waits to push, so
//! neither side can delay the other.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::queue::{Queue, Queued};

/// As much as a broker keeps for a subscriber by default.
const BYTES_MAX: usize = 8 << 20;

/// Taken at once, and so out of reach of shedding and of the check for staleness.
const BATCH_BYTES: usize = 64 << 10;

pub struct Channel<T> {
    /// And whether it is closed.
    queue: Mutex<(Queue<T>, bool)>,
    changed: Notify,
}

impl<T: Queued> Channel<T> {
    pub fn new() -> Self {
        Self { queue: Mutex::new((Queue::new(BYTES_MAX), false)), changed: Notify::new() }
    }

    /// Empties `items`.
    pub fn push(&self, items: &mut Vec<T>, mut shed: impl FnMut(T)) {
        if !items.is_empty() {
            let mut guard = self.queue.lock();
            items.drain(..).for_each(|item| guard.0.push(item, &mut shed));
            drop(guard);
            self.changed.notify_one();
        }
    }

    pub fn close(&self) {
        self.queue.lock().1 = true;
        self.changed.notify_one();
    }

    /// Replaces `batch` with the next items. It gives `false` once the channel is closed and empty.
    pub async fn take(&self, batch: &mut Vec<T>) -> bool {
        batch.clear();
        loop {
            let is_closed = {
                let (queue, is_closed) = &mut *self.queue.lock();
                queue.pop_into(batch, BATCH_BYTES);
                *is_closed
            };
            if is_closed || !batch.is_empty() {
                return !batch.is_empty();
            }
            self.changed.notified().await;
        }
    }

    pub fn take_rest(&self) -> Vec<T> {
        let mut rest = Vec::new();
        self.queue.lock().0.pop_into(&mut rest, usize::MAX);
        rest
    }
}
