//! What has become of each message, for the broker's receipts.

use std::collections::BTreeMap;

use fims_wire::extension::Receipts;

/// A message with several copies counts by the greatest of their fates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Discarded,
    Expired,
    Handed,
}

/// Numbers count from 1 through all of a client's connections.
pub type MessageNumber = u64;

struct Held {
    copies: usize,
    fate: Fate,
}

#[derive(Default)]
pub struct Ledger {
    last: MessageNumber,
    /// The last message of the earlier connections, whose broker needs no receipts.
    last_before: MessageNumber,
    held: BTreeMap<MessageNumber, Held>,
    /// The second message of a packet that a receiver is handing out by itself.
    lent: Option<MessageNumber>,
    /// `handed` counts only since the last [`take_change`](Self::take_change).
    receipts: Receipts,
    has_changed: bool,
    /// Whether more have expired or been discarded than a broker that cannot see that was told.
    pub is_report_due: bool,
}

impl Ledger {
    /// Numbers the next message, which then must be [held](Self::hold) or [counted](Self::count).
    pub fn arrive(&mut self) -> MessageNumber {
        self.last += 1;
        self.last
    }

    pub fn hold(&mut self, number: MessageNumber, copies: usize) {
        self.held.insert(number, Held { copies, fate: Fate::Discarded });
        self.has_changed = true;
    }

    /// One copy of a held message has gone.
    pub fn release(&mut self, number: MessageNumber, fate: Fate) {
        let Some(held) = self.held.get_mut(&number) else { return };
        *held = Held { copies: held.copies - 1, fate: held.fate.max(fate) };
        if let Held { copies: 0, fate } = *held {
            self.held.remove(&number);
            self.count(fate, 1);
        }
    }

    pub fn count(&mut self, fate: Fate, messages: u64) {
        *match fate {
            Fate::Handed => &mut self.receipts.handed,
            Fate::Expired => &mut self.receipts.expired,
            Fate::Discarded => &mut self.receipts.discarded,
        } += messages;
        self.has_changed = true;
        self.is_report_due |= fate != Fate::Handed;
    }

    /// A receiver has this many messages in its own buffer, and counts each as it hands it over.
    /// If they are several, it [says](Self::end_loan) when it is done with them.
    pub fn lend(&mut self, messages: usize) {
        self.lent = (messages > 1).then_some(self.last + 2);
        self.last += messages as u64;
    }

    pub fn end_loan(&mut self, discarded: usize) {
        if self.lent.take() > Some(self.last_before) && discarded > 0 {
            self.count(Fate::Discarded, discarded as u64);
        }
        self.has_changed |= self.receipts.oldest_held != 0;
    }

    /// On this connection.
    pub fn has_arrivals(&self) -> bool {
        self.last > self.last_before
    }

    pub fn has_loan(&self) -> bool {
        self.lent.is_some()
    }

    #[cfg(feature = "tokio")]
    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn begin_connection(&mut self) {
        *self =
            Self { last: self.last, last_before: self.last, lent: self.lent, ..Self::default() };
    }

    /// The receipts if they have changed, with only the messages that have been handed since.
    pub fn take_change(&mut self) -> Option<Receipts> {
        if !std::mem::take(&mut self.has_changed) {
            return None;
        }
        let lent = self.lent.filter(|&number| number > self.last_before);
        let oldest = lent.or_else(|| self.held.keys().next().copied());
        self.receipts.oldest_held = oldest.map_or(0, |number| number - self.last_before);
        Some(Receipts { handed: std::mem::take(&mut self.receipts.handed), ..self.receipts })
    }
}
