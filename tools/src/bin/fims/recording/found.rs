//! What has been read and not yet handed out. A later line can show that messages of a log were
//! really text in another's body, so they are held back for as long as a body can be.

use std::collections::VecDeque;

use fims_wire::MESSAGE_BYTES_MAX;

use super::{Item, Time};

#[derive(Default)]
pub struct Found {
    /// Each with the line on which it begins, and how much must be read before it is sure.
    items: VecDeque<(u64, Item, u64)>,
    bytes_read: u64,
    /// How much must be read before a sign of trouble is past.
    doubts_until: u64,
}

impl Found {
    pub fn note_read(&mut self, bytes: usize) {
        self.bytes_read = self.bytes_read.saturating_add(bytes as u64);
    }

    pub fn note_end(&mut self) {
        self.bytes_read = u64::MAX;
    }

    pub fn note_trouble(&mut self) {
        self.doubts_until = self.a_body_later();
    }

    fn a_body_later(&self) -> u64 {
        self.bytes_read.saturating_add(MESSAGE_BYTES_MAX as u64)
    }

    pub fn push(&mut self, line: u64, item: Item) {
        let is_logged = matches!(item, Item::Message(Time::Local(_), _));
        let sure_at = if is_logged { self.a_body_later() } else { self.doubts_until };
        self.items.push_back((line, item, sure_at));
    }

    /// This line ends a message, though all before it have ended.
    pub fn doubt_recent(&mut self, line: u64) {
        let why = format!("it may be text in a body that ends on line {line}");
        // A body that was taken for messages mostly shows by the damage where it begins.
        let first = self.items.iter().position(|(_, item, _)| matches!(item, Item::Damage(_)));
        for (_, item, _) in self.items.iter_mut().skip(first.unwrap_or(0)) {
            if let Item::Message(..) = item {
                *item = Item::Damage(why.clone());
            }
        }
        self.push(line, Item::Damage("this Timestamp line belongs to no message".into()));
    }

    /// Live input is held back only after a sign of trouble.
    pub fn pop(&mut self, is_live: bool) -> Option<(u64, Item)> {
        let &(.., sure_at) = self.items.front()?;
        if self.bytes_read < if is_live { self.doubts_until } else { sure_at } {
            return None;
        }
        self.items.pop_front().map(|(line, item, _)| (line, item))
    }
}
