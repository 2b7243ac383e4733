//! Keeps one-shot senders in order.
//!
//! When a script runs `fims_send` twice, the first has closed before the second connects, but its
//! frames may still lie unread in its socket, on any worker. So a new connection is greeted only
//! when every recent connection that has hung up has been read to its end. Newcomers are greeted
//! in their order, and each one's time limit runs from when it was accepted.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::peer::{Peer, Session};
use crate::types::{Stall, Transport};

/// How many of the newest open connections count as short-lived.
const RECENT_MAX: usize = 128;

/// Well within the two seconds that existing clients wait for their greeting.
const WAIT_MAX: Duration = Duration::from_secs(1);

struct Waiting<T> {
    newcomer: Session<T>,
    /// Beside those that the newcomers before it wait for.
    awaited: Vec<Arc<Peer<T>>>,
}

pub struct Admission<T> {
    recent: VecDeque<Weak<Peer<T>>>,
    waiting: VecDeque<Waiting<T>>,
}

impl<T: Transport> Admission<T> {
    pub fn new() -> Self {
        Self { recent: VecDeque::new(), waiting: VecDeque::new() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|waiting| waiting.newcomer.opened_at + WAIT_MAX)
    }

    pub fn put_off(&mut self, stall: Stall) {
        for Waiting { newcomer, .. } in &mut self.waiting {
            let due = newcomer.opened_at + WAIT_MAX;
            newcomer.opened_at += stall.put_off(due) - due;
        }
    }

    /// Makes a new connection wait, until [`admit`](Self::admit) gives it back.
    pub fn begin(&mut self, newcomer: Session<T>) {
        let open = self.recent.drain(..).filter_map(|peer| peer.upgrade());
        let open: Vec<_> = open.filter(|peer| !peer.has_input_ended()).collect();
        let hung_up = T::hung_up(&open.iter().map(|peer| &peer.transport).collect::<Vec<_>>());
        let mut awaited = Vec::new();
        for (peer, has_hung_up) in open.into_iter().zip(hung_up) {
            if !has_hung_up {
                self.recent.push_back(Arc::downgrade(&peer));
            } else if peer.await_input() {
                awaited.push(peer);
            }
        }
        if self.recent.len() == RECENT_MAX {
            self.recent.pop_front();
        }
        self.recent.push_back(Arc::downgrade(&newcomer.peer));
        self.waiting.push_back(Waiting { newcomer, awaited });
    }

    /// Gives up the connections that wait, ungreeted.
    pub fn withdraw(&mut self) -> impl Iterator<Item = Session<T>> {
        self.waiting.drain(..).map(|waiting| waiting.newcomer)
    }

    /// Starts anew from the open connections and those of them that are ungreeted, oldest first.
    pub fn restart(&mut self, mut open: Vec<Arc<Peer<T>>>, newcomers: Vec<Session<T>>) {
        open.retain(|peer| newcomers.binary_search_by_key(&peer.id, |one| one.peer.id).is_err());
        self.recent =
            open[open.len().saturating_sub(RECENT_MAX)..].iter().map(Arc::downgrade).collect();
        newcomers.into_iter().for_each(|newcomer| self.begin(newcomer));
    }

    /// Gives the next newcomer that may be greeted.
    pub fn admit(&mut self, now: Instant) -> Option<Session<T>> {
        let is_overdue = self.deadline()? <= now;
        let awaited = &mut self.waiting.front_mut()?.awaited;
        awaited.retain(|peer| !peer.has_input_ended());
        if let Some(peer) = awaited.first() {
            if !is_overdue {
                return None;
            }
            tracing::warn!(
                "{peer} has closed but is not read to its end; newer connections may overtake it"
            );
        }
        self.waiting.pop_front().map(|waiting| Session { opened_at: now, ..waiting.newcomer })
    }
}
