//! What waits for one peer. The bus is always read, so a slow peer costs it nothing: the loss
//! happens here, and the peer is told.

use fims_client::OwnedFrame;

use crate::queue::{Queue, Queued};

const BYTES_MAX: usize = 4 << 20;

pub enum Entry {
    Message(OwnedFrame),
    Notice { text: String, shed: u64 },
}

pub struct Outbox {
    queue: Queue<Entry>,
    /// Not yet told.
    shed: u64,
    pub shed_in_all: u64,
    pub is_closed: bool,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { queue: Queue::new(BYTES_MAX), shed: 0, shed_in_all: 0, is_closed: false }
    }
}

impl Outbox {
    pub fn push(&mut self, entry: Entry) {
        self.queue.push(entry, |oldest| {
            self.shed += if let Entry::Notice { shed, .. } = oldest { shed } else { 1 };
            self.shed_in_all += u64::from(matches!(oldest, Entry::Message(_)));
        });
    }

    /// Any loss is told first.
    pub fn pop(&mut self) -> Option<Entry> {
        match std::mem::take(&mut self.shed) {
            0 => self.queue.pop(),
            shed => Some(Entry::Notice {
                text: format!("this peer is too slow; shed here: {shed}"),
                shed,
            }),
        }
    }
}

impl Entry {
    pub fn notice(text: impl Into<String>) -> Self {
        Self::Notice { text: text.into(), shed: 0 }
    }
}

impl Queued for Entry {
    fn is_pub(&self) -> bool {
        matches!(self, Self::Message(message) if message.frame().is_pub())
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Message(message) => message.frame().encoded_len(fims_wire::Dialect::Long),
            Self::Notice { text, .. } => text.len(),
        }
    }
}
