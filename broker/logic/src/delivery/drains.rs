//! The backlogs that one worker empties. A backlog belongs to the worker that started it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::bus::{Action, Context};
use crate::peer::{Drain, Peer};

/// How long a transport that took nothing is left alone.
const BACKOFF: Duration = Duration::from_millis(2);

/// How often each backlog is looked at for its age, while there is one.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

pub struct Drains<T> {
    peers: Slab<Arc<Peer<T>>>,
    /// Keys, by when they are tried again.
    backing_off: VecDeque<(Instant, usize)>,
    next_review: Option<Instant>,
    /// The last review was left out for being late. The next is not, however late.
    was_late: bool,
}

impl<T> Drains<T> {
    pub fn new() -> Self {
        Self {
            peers: Slab::new(),
            backing_off: VecDeque::new(),
            next_review: None,
            was_late: false,
        }
    }

    pub fn peer(&self, key: usize) -> &Arc<Peer<T>> {
        &self.peers[key]
    }

    pub fn start(&mut self, context: &mut Context<T>, peer: &Arc<Peer<T>>) {
        context.bus.lifecycle.add_unfinished(1);
        self.next_review.get_or_insert(context.now + REVIEW_INTERVAL);
        let key = self.peers.insert(peer.clone());
        self.await_room(context, key);
    }

    /// Does what a try at draining asked for.
    pub fn go_on(&mut self, context: &mut Context<T>, key: usize, next: Drain) {
        match next {
            Drain::WhenThereIsRoom => self.await_room(context, key),
            Drain::AfterBackoff => self.backing_off.push_back((context.now + BACKOFF, key)),
            Drain::Done => {
                self.peers.remove(key);
                context.bus.lifecycle.finish_one();
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.backing_off.front().map(|&(due, _)| due).into_iter().chain(self.next_review).min()
    }

    pub fn due_for_review(&mut self, now: Instant) -> Vec<Arc<Peer<T>>> {
        let Some(due) = self.next_review.filter(|&due| due <= now) else { return Vec::new() };
        self.next_review = (!self.peers.is_empty()).then(|| now + REVIEW_INTERVAL);
        // If this worker has stalled, the subscribers get their turn before they are blamed.
        let is_late = now > due + REVIEW_INTERVAL && !std::mem::replace(&mut self.was_late, true);
        if is_late {
            return Vec::new();
        }
        self.was_late = false;
        self.peers.iter().map(|(_, peer)| peer.clone()).collect()
    }

    pub fn handle_time(&mut self, context: &mut Context<T>) {
        while let Some(&(due, key)) = self.backing_off.front()
            && due <= context.now
        {
            self.backing_off.pop_front();
            self.await_room(context, key);
        }
    }

    fn await_room(&self, context: &mut Context<T>, key: usize) {
        context.actions.push_back(Action::AwaitRoom { key, peer: self.peers[key].clone() });
    }
}
