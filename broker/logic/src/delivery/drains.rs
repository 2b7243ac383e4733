//! The backlogs that one worker empties. A backlog belongs to the worker that started it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::bus::{Action, Context};
use crate::peer::{Drain, Peer};

/// How long a transport that took nothing is left alone, at first and once its reader has stopped.
const BACKOFFS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(25)];

pub struct Drains<T> {
    peers: Slab<Arc<Peer<T>>>,
    /// For each of the backoffs, keys by when they are tried again.
    backing_off: [VecDeque<(Instant, usize)>; 2],
}

impl<T> Drains<T> {
    pub fn new() -> Self {
        Self { peers: Slab::new(), backing_off: Default::default() }
    }

    pub fn peer(&self, key: usize) -> &Arc<Peer<T>> {
        &self.peers[key]
    }

    pub fn start(&mut self, context: &mut Context<T>, peer: &Arc<Peer<T>>) {
        context.bus.lifecycle.add_unfinished(1);
        let key = self.peers.insert(peer.clone());
        self.await_room(context, key);
    }

    /// Does what a try at draining asked for.
    pub fn go_on(&mut self, context: &mut Context<T>, key: usize, next: Drain) {
        match next {
            Drain::WhenThereIsRoom => self.await_room(context, key),
            Drain::AfterBackoff | Drain::AfterLongBackoff => {
                let which = usize::from(next == Drain::AfterLongBackoff);
                self.backing_off[which].push_back((context.now + BACKOFFS[which], key));
            }
            Drain::Done => {
                self.peers.remove(key);
                context.bus.lifecycle.finish_one();
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.backing_off.iter().filter_map(|keys| Some(keys.front()?.0)).min()
    }

    pub fn handle_time(&mut self, context: &mut Context<T>) {
        for which in 0..BACKOFFS.len() {
            while let Some(&(due, key)) = self.backing_off[which].front()
                && due <= context.now
            {
                self.backing_off[which].pop_front();
                self.await_room(context, key);
            }
        }
    }

    fn await_room(&self, context: &mut Context<T>, key: usize) {
        context.actions.push_back(Action::AwaitRoom { key, peer: self.peers[key].clone() });
    }
}
