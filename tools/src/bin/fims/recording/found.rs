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
    /// A pipe's next line may be long in coming, so there it holds back only after a sign of trouble.
    is_pipe: bool,
    holds_until: u64,
}

impl Found {
    pub fn new(is_pipe: bool) -> Self {
        Self { is_pipe, ..Self::default() }
    }

    pub fn note_read(&mut self, bytes: usize) {
        self.bytes_read = self.bytes_read.saturating_add(bytes as u64);
    }

    pub fn note_end(&mut self) {
        self.bytes_read = u64::MAX;
    }

    pub fn hold_back(&mut self) {
        self.holds_until = self.bytes_read.saturating_add(MESSAGE_BYTES_MAX as u64);
    }

    pub fn push(&mut self, line: u64, item: Item) {
        if !self.is_pipe && matches!(item, Item::Message(Time::Local(_), _)) {
            self.hold_back();
        }
        self.items.push_back((line, item, self.holds_until));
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

    pub fn pop(&mut self) -> Option<(u64, Item)> {
        self.items.front().filter(|(.., sure_at)| *sure_at <= self.bytes_read)?;
        self.items.pop_front().map(|(line, item, _)| (line, item))
    }
}
