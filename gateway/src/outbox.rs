//! What waits for one peer: notices, and one message at a time. Further messages wait in the broker,
//! where they show as lag, expire and are shed as any subscriber's do.

use crate::bus_schema::{Entry, Reason};
use crate::queue::{Queue, Queued};

/// Only a peer that causes notices and reads none reaches it.
const BYTES_MAX: usize = 2 << 20;

pub struct Outbox {
    queue: Queue<Entry>,
    pub has_message: bool,
    /// Not yet told.
    shed: u64,
    pub shed_in_all: u64,
    pub is_closed: bool,
}

impl Default for Outbox {
    fn default() -> Self {
        let queue = Queue::new(BYTES_MAX);
        Self { queue, has_message: false, shed: 0, shed_in_all: 0, is_closed: false }
    }
}

impl Outbox {
    pub fn push(&mut self, entry: Entry) {
        self.has_message |= matches!(entry, Entry::Message(_));
        self.queue.push(entry, |oldest| match oldest {
            Entry::Message(_) => (self.has_message, self.shed) = (false, self.shed + 1),
            Entry::Notice { shed, .. } => self.shed += shed,
            Entry::Heartbeat { .. } => {}
        });
    }

    /// Any loss is told first.
    pub fn pop(&mut self) -> Option<Entry> {
        let entry = match std::mem::take(&mut self.shed) {
            0 => self.queue.pop()?,
            shed => Entry::Notice {
                reason: Reason::Shed,
                text: format!("this peer is too slow; shed here: {shed}"),
                shed,
            },
        };
        match entry {
            Entry::Message(_) => self.has_message = false,
            Entry::Notice { shed, .. } => self.shed_in_all += shed,
            Entry::Heartbeat { .. } => {}
        }
        Some(entry)
    }
}

impl Entry {
    pub fn notice(reason: Reason, text: impl Into<String>) -> Self {
        Self::Notice { reason, text: text.into(), shed: 0 }
    }
}

impl Queued for Entry {
    /// A last value must come, as a command must.
    fn is_pub(&self) -> bool {
        matches!(self, Self::Message(it) if it.frame().is_pub() && it.last_value_age().is_none())
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Message(message) => message.frame().encoded_len(fims_wire::Dialect::Long),
            Self::Notice { text, .. } => text.len(),
            Self::Heartbeat { .. } => 0,
        }
    }
}
