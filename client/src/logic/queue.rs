//! One receiver's messages that have been read and not yet received, with the notices between them.

use std::collections::{HashMap, VecDeque};
use std::task::Waker;
use std::time::Instant;

use fims_wire::uri;

use super::ledger::{Fate, Ledger, MessageNumber};
use crate::{Error, OwnedFrame};

/// Several times what a broker holds for a subscriber by default. Reading stops here if it can.
const FULL_BYTES: usize = 32 << 20;

/// Where reading had to go on, the oldest messages give way at this size.
const BYTES_MAX: usize = 2 * FULL_BYTES;

/// What a message costs beyond its bytes, and the most that a notice does.
const MESSAGE_OVERHEAD_BYTES: usize = 128;
const NOTICE_BYTES: usize = 1024;

pub type Item = Result<OwnedFrame, Error>;

#[derive(Clone)]
pub struct Entry {
    pub item: Item,
    /// What the ledger holds it under, if it does.
    pub number: Option<MessageNumber>,
    /// For a `pub` this holds only while a newer one with its URI waits too.
    pub expires_at: Option<Instant>,
}

/// What a queue has for its receiver.
pub enum Next {
    Item(Item),
    Empty,
    Ended,
    /// That depends on messages which may have arrived and not been read.
    ReadOn,
}

#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    /// The [`charge`] of all its items.
    pub bytes: usize,
    /// Messages that stood ahead of the first entry.
    shed: u64,
    expired: u64,
    /// For each URI of which a `pub` waits that can expire.
    newest_pubs: HashMap<Vec<u8>, Option<MessageNumber>>,
    pub is_ended: bool,
    /// Whether it was empty when its receiver last looked.
    pub is_awaited: bool,
    pub waker: Option<Waker>,
}

impl From<Item> for Entry {
    fn from(item: Item) -> Self {
        Self { item, number: None, expires_at: None }
    }
}

impl Entry {
    /// The URI of a live `pub`, spelt in one way.
    fn pub_key(&self) -> Option<Vec<u8>> {
        let message = self.item.as_ref().ok().filter(|it| it.last_value_age().is_none())?.frame();
        message.is_pub().then(|| uri::segments(message.uri).collect::<Vec<_>>().join(&b'/'))
    }
}

impl Queue {
    pub fn is_ready(&self) -> bool {
        !self.entries.is_empty() || self.is_ended
    }

    pub fn has_room(&self) -> bool {
        self.bytes < FULL_BYTES
    }

    pub fn push(&mut self, entry: Entry, ledger: &mut Ledger) {
        if (entry.expires_at.is_some() || !self.newest_pubs.is_empty())
            && let Some(key) = entry.pub_key()
            && (entry.expires_at.is_some() || self.newest_pubs.contains_key(&key))
        {
            self.newest_pubs.insert(key, entry.number);
        }
        self.bytes += charge(&entry.item);
        self.entries.push_back(entry);
        while self.bytes > BYTES_MAX {
            if self.shed == 0 {
                log::warn!(
                    "over {} MiB of messages are unread; shedding the oldest",
                    BYTES_MAX >> 20
                );
            }
            let oldest = self.pop(Fate::Discarded, ledger);
            let shed = if let Some(Err(Error::Gap { shed })) = oldest { shed } else { 1 };
            self.shed = self.shed.saturating_add(shed);
        }
        self.wake();
    }

    /// Skips what has expired, and tells of a whole run of that in one notice.
    pub fn next(
        &mut self,
        ledger: &mut Ledger,
        now: impl Fn() -> Instant,
        can_read_on: bool,
    ) -> Next {
        if self.shed > 0 {
            return Next::Item(Err(Error::Gap { shed: std::mem::take(&mut self.shed) }));
        }
        let can_read_on = can_read_on && self.has_room() && !self.is_ended;
        while let Some(first) = self.entries.front()
            && first.expires_at.is_some_and(|instant| instant <= now())
        {
            match self.key_if_newest(first) {
                Some(_) if can_read_on => return Next::ReadOn,
                Some(_) => break,
                None => drop(self.pop(Fate::Expired, ledger)),
            }
            self.expired += 1;
        }
        match self.expired {
            0 => match self.pop(Fate::Handed, ledger) {
                Some(item) => Next::Item(item),
                None if self.is_ended => Next::Ended,
                None => Next::Empty,
            },
            _ if can_read_on && self.entries.is_empty() => Next::ReadOn,
            _ => Next::Item(Err(Error::Expired { count: std::mem::take(&mut self.expired) })),
        }
    }

    /// Throws its messages away, and gives its notices.
    pub fn discard(mut self, ledger: &mut Ledger) -> Vec<Error> {
        self.wake();
        let rest = std::iter::from_fn(|| self.pop(Fate::Discarded, ledger));
        rest.filter_map(Result::err).collect()
    }

    pub fn end(&mut self) {
        self.is_ended = true;
        self.wake();
    }

    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn pop(&mut self, fate: Fate, ledger: &mut Ledger) -> Option<Item> {
        let entry = self.entries.pop_front()?;
        if let Some(key) = self.key_if_newest(&entry) {
            self.newest_pubs.remove(&key);
        }
        self.bytes -= charge(&entry.item);
        entry.number.into_iter().for_each(|number| ledger.release(number, fate));
        Some(entry.item)
    }

    fn key_if_newest(&self, entry: &Entry) -> Option<Vec<u8>> {
        let key = (!self.newest_pubs.is_empty()).then(|| entry.pub_key())??;
        (self.newest_pubs.get(&key) == Some(&entry.number)).then_some(key)
    }
}

/// What an item counts for against a queue's limits.
pub fn charge(item: &Item) -> usize {
    item.as_ref().map_or(NOTICE_BYTES, |frame| frame.bytes() + MESSAGE_OVERHEAD_BYTES)
}
