//! The outboxes that one worker reviews. Each belongs to the worker that found it in need of that.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::peer::Peer;

pub const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

/// A crowd is reviewed over several turns, so that it holds up nobody.
const REVIEWS_PER_TURN_MAX: usize = 64;

pub struct Reviews<T> {
    peers: VecDeque<Weak<Peer<T>>>,
    /// How many at the front are left of the present round.
    due: usize,
    next_round: Option<Instant>,
    /// The last round was left out for being late. The next is not, however late.
    was_late: bool,
}

impl<T> Reviews<T> {
    pub fn new() -> Self {
        Self { peers: VecDeque::new(), due: 0, next_round: None, was_late: false }
    }

    pub fn add(&mut self, peer: &Arc<Peer<T>>, now: Instant) {
        self.next_round.get_or_insert(now + REVIEW_INTERVAL);
        self.peers.push_back(Arc::downgrade(peer));
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.due > 0 { Some(now) } else { self.next_round }
    }

    /// How many to [`take`](Self::take) in this turn.
    pub fn due(&mut self, now: Instant) -> usize {
        if let Some(due) = self.next_round.take_if(|due| *due <= now) {
            // If this worker has stalled, the subscribers get their turn before they are blamed.
            self.was_late = now > due + REVIEW_INTERVAL && !self.was_late;
            match self.was_late {
                true => self.next_round = Some(now + REVIEW_INTERVAL),
                false => self.due = self.peers.len(),
            }
        }
        self.due.min(REVIEWS_PER_TURN_MAX)
    }

    /// Gives `None` for one that has gone.
    pub fn take(&mut self) -> Option<Arc<Peer<T>>> {
        self.due -= 1;
        self.peers.pop_front()?.upgrade()
    }
}
