//! What waits for one peer. The bus is always read, so a slow peer costs it nothing: the loss
//! happens here, and the peer is told.

use std::collections::VecDeque;

use fims_client::OwnedFrame;

const BYTES_MAX: usize = 4 << 20;

/// What an entry costs beyond its bytes.
const OVERHEAD_BYTES: usize = 128;

pub enum Entry {
    Message(OwnedFrame),
    Notice { text: String, shed: u64 },
}

#[derive(Default)]
pub struct Outbox {
    /// With the number of each, in the order of arrival.
    pubs: VecDeque<(u64, Entry)>,
    others: VecDeque<(u64, Entry)>,
    arrivals: u64,
    bytes: usize,
    /// Not yet told.
    shed: u64,
    pub shed_in_all: u64,
    pub is_closed: bool,
}

impl Outbox {
    /// As in the broker, the oldest `pub` gives way first, and anything else only when none is left.
    pub fn push(&mut self, entry: Entry) {
        self.arrivals += 1;
        self.bytes += entry.charge();
        let is_pub = matches!(&entry, Entry::Message(message) if message.frame().is_pub());
        if is_pub { &mut self.pubs } else { &mut self.others }.push_back((self.arrivals, entry));
        while self.bytes > BYTES_MAX
            && let Some((_, oldest)) = self.pubs.pop_front().or_else(|| self.others.pop_front())
        {
            self.bytes -= oldest.charge();
            let shed = if let Entry::Notice { shed, .. } = oldest { shed } else { 1 };
            self.shed += shed;
            self.shed_in_all += u64::from(matches!(oldest, Entry::Message(_)));
        }
    }

    /// Any loss is told first.
    pub fn pop(&mut self) -> Option<Entry> {
        if self.shed > 0 {
            let shed = std::mem::take(&mut self.shed);
            return Some(Entry::Notice {
                text: format!("this peer is too slow; shed here: {shed}"),
                shed,
            });
        }
        let queues = [&mut self.pubs, &mut self.others].into_iter();
        let (_, entry) = queues
            .min_by_key(|queue| queue.front().map_or(u64::MAX, |first| first.0))?
            .pop_front()?;
        self.bytes -= entry.charge();
        Some(entry)
    }
}

impl Entry {
    pub fn notice(text: impl Into<String>) -> Self {
        Self::Notice { text: text.into(), shed: 0 }
    }
    fn charge(&self) -> usize {
        OVERHEAD_BYTES
            + match self {
                Self::Message(message) => message.frame().encoded_len(fims_wire::Dialect::Long),
                Self::Notice { text, .. } => text.len(),
            }
    }
}
