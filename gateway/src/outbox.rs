//! What waits for one peer. The bus is read however slow the peer is: the loss happens here, and
//! the peer is told. Only last values, which must come whole, are left to wait on the bus.

use crate::bus_schema::{Entry, Reason};
use crate::queue::{Queue, Queued, charge};

const BYTES_MAX: usize = 4 << 20;

pub struct Outbox {
    queue: Queue<Entry>,
    last_value_bytes: usize,
    /// Not yet told.
    shed: u64,
    pub shed_in_all: u64,
    pub is_closed: bool,
}

impl Default for Outbox {
    fn default() -> Self {
        let queue = Queue::new(BYTES_MAX);
        Self { queue, last_value_bytes: 0, shed: 0, shed_in_all: 0, is_closed: false }
    }
}

impl Outbox {
    pub fn is_full_of_last_values(&self) -> bool {
        self.last_value_bytes > BYTES_MAX / 4
    }

    pub fn push(&mut self, entry: Entry) {
        self.last_value_bytes += entry.last_value_bytes();
        self.queue.push(entry, |oldest| {
            self.last_value_bytes -= oldest.last_value_bytes();
            self.shed += match oldest {
                Entry::Message(_) => 1,
                Entry::Notice { shed, .. } => shed,
                Entry::Heartbeat { .. } => 0,
            };
            self.shed_in_all += u64::from(matches!(oldest, Entry::Message(_)));
        });
    }

    /// Any loss is told first.
    pub fn pop(&mut self) -> Option<Entry> {
        match std::mem::take(&mut self.shed) {
            0 => self.queue.pop().inspect(|it| self.last_value_bytes -= it.last_value_bytes()),
            shed => Some(Entry::Notice {
                reason: Reason::Shed,
                text: format!("this peer is too slow; shed here: {shed}"),
                shed,
            }),
        }
    }
}

impl Entry {
    pub fn notice(reason: Reason, text: impl Into<String>) -> Self {
        Self::Notice { reason, text: text.into(), shed: 0 }
    }

    fn last_value_bytes(&self) -> usize {
        let is_last_value = matches!(self, Self::Message(it) if it.last_value_age().is_some());
        if is_last_value { charge(self) } else { 0 }
    }
}

impl Queued for Entry {
    /// A last value outlives the live ones, as a command does.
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
