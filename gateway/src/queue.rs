//! A bounded queue in which commands outlive values.

use std::collections::VecDeque;

/// What an item costs beyond its bytes.
const OVERHEAD_BYTES: usize = 128;

pub trait Queued {
    fn is_pub(&self) -> bool;
    fn bytes(&self) -> usize;
}

pub struct Queue<T> {
    /// With the number of each, in the order of arrival.
    pubs: VecDeque<(u64, T)>,
    others: VecDeque<(u64, T)>,
    arrivals: u64,
    bytes: usize,
    bytes_max: usize,
}

impl<T: Queued> Queue<T> {
    pub fn new(bytes_max: usize) -> Self {
        Self { pubs: VecDeque::new(), others: VecDeque::new(), arrivals: 0, bytes: 0, bytes_max }
    }

    /// As in the broker, the oldest `pub` gives way first, and anything else only when none is left.
    pub fn push(&mut self, item: T, mut shed: impl FnMut(T)) {
        self.arrivals += 1;
        self.bytes += charge(&item);
        if item.is_pub() { &mut self.pubs } else { &mut self.others }
            .push_back((self.arrivals, item));
        while self.bytes > self.bytes_max
            && let Some((_, oldest)) = self.pubs.pop_front().or_else(|| self.others.pop_front())
        {
            self.bytes -= charge(&oldest);
            shed(oldest);
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let queues = [&mut self.pubs, &mut self.others].into_iter();
        let (_, item) = queues
            .min_by_key(|queue| queue.front().map_or(u64::MAX, |first| first.0))?
            .pop_front()?;
        self.bytes -= charge(&item);
        Some(item)
    }

    /// Pops until `batch` has gained this many bytes, or none is left.
    pub fn pop_into(&mut self, batch: &mut Vec<T>, bytes: usize) {
        let floor = self.bytes.saturating_sub(bytes);
        while self.bytes > floor {
            batch.extend(self.pop());
        }
    }
}

pub fn charge(item: &impl Queued) -> usize {
    item.bytes() + OVERHEAD_BYTES
}
