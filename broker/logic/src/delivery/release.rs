//! When freed memory goes back to the system.

use std::time::{Duration, Instant};

use crate::bus::{Action, Context};
use crate::types::sync::Ordering;

/// How long after a backlog or a connection has gone its memory is given back.
const DELAY: Duration = Duration::from_secs(1);

/// With more than this still queued, giving memory back takes long and is soon undone.
const BACKLOG_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct MemoryRelease {
    due: Option<Instant>,
}

impl MemoryRelease {
    /// A backlog or a connection has gone.
    pub fn schedule(&mut self, now: Instant) {
        self.due.get_or_insert(now + DELAY);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    pub fn handle_time<T>(&mut self, context: &mut Context<T>) {
        if self.due.take_if(|due| *due <= context.now).is_some()
            && context.bus.backlog_bytes.load(Ordering::Relaxed) <= BACKLOG_BYTES_MAX
        {
            context.actions.push_back(Action::ReleaseMemory);
        }
    }
}
