//! What has come for one peer of a listener on the bus. All peers share one subscription, so none
//! may hold it up: a full inbox sheds, and says so.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use crate::flow::Error;
use crate::flow::logic::Arrival;

const BYTES_MAX: usize = 4 << 20;

/// What a place costs beyond its buffer.
const ITEM_OVERHEAD_BYTES: usize = 512;

type Item = Result<Arrival, Error>;

#[derive(Default)]
pub struct Inbox {
    items: VecDeque<Item>,
    bytes: usize,
    is_ended: bool,
    waker: Option<Waker>,
}

impl Inbox {
    pub fn push(&mut self, item: Item) {
        match self.items.back_mut() {
            _ if self.bytes < BYTES_MAX => self.add(item),
            Some(Err(Error::Overflow { shed })) => *shed += 1,
            _ => self.add(Err(Error::Overflow { shed: 1 })),
        }
    }

    /// What it holds can still be taken.
    pub fn end(&mut self) {
        self.is_ended = true;
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Option<Item>> {
        if self.items.is_empty() && !self.is_ended {
            self.waker = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(self.items.pop_front().inspect(|item| self.bytes -= charge(item)))
    }

    fn add(&mut self, item: Item) {
        self.bytes += charge(&item);
        self.items.push_back(item);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

fn charge(item: &Item) -> usize {
    item.as_ref().map_or(0, |arrival| arrival.buffer.len()) + ITEM_OVERHEAD_BYTES
}
