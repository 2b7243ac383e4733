//! Keeps one-shot senders in order.
//!
//! When a script runs `fims_send` twice, the first has closed before the second connects, but its
//! frames may still lie unread in its socket, on any worker. So a new connection is greeted only
//! when every recent connection that has hung up has been read to its end. Meanwhile no other is
//! accepted.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{Peer, Socket};

/// How many of the newest open connections count as short-lived.
const RECENT_MAX: usize = 128;

/// Well within the two seconds that existing clients wait for their greeting.
const WAIT_MAX: Duration = Duration::from_secs(1);

struct Waiting<S> {
    newcomer: Arc<Peer<S>>,
    awaited: Vec<Arc<Peer<S>>>,
    until: Instant,
}

pub struct Gate<S> {
    recent: VecDeque<Weak<Peer<S>>>,
    waiting: Option<Waiting<S>>,
}

impl<S: Socket> Gate<S> {
    pub fn new() -> Self {
        Self { recent: VecDeque::new(), waiting: None }
    }

    pub fn is_open(&self) -> bool {
        self.waiting.is_none()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.as_ref().map(|waiting| waiting.until)
    }

    /// Closes the gate on a new connection, until [`release`](Self::release) gives it back.
    pub fn hold(&mut self, newcomer: Arc<Peer<S>>, now: Instant) {
        let open = self.recent.drain(..).filter_map(|peer| peer.upgrade());
        let open: Vec<_> = open.filter(|peer| !peer.has_input_ended()).collect();
        let hung_up = S::hung_up(&open.iter().map(|peer| &peer.socket).collect::<Vec<_>>());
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
        self.recent.push_back(Arc::downgrade(&newcomer));
        self.waiting = Some(Waiting { newcomer, awaited, until: now + WAIT_MAX });
    }

    /// Gives up the connection that waits, ungreeted.
    pub fn withdraw(&mut self) -> Option<Arc<Peer<S>>> {
        self.waiting.take().map(|waiting| waiting.newcomer)
    }

    /// Starts anew from the open connections, oldest first, of which one may be ungreeted.
    pub fn reopen(
        &mut self,
        mut open: Vec<Arc<Peer<S>>>,
        newcomer: Option<Arc<Peer<S>>>,
        now: Instant,
    ) {
        open.retain(|peer| newcomer.as_ref().is_none_or(|newcomer| newcomer.id != peer.id));
        self.recent =
            open[open.len().saturating_sub(RECENT_MAX)..].iter().map(Arc::downgrade).collect();
        if let Some(newcomer) = newcomer {
            self.hold(newcomer, now);
        }
    }

    pub fn release(&mut self, now: Instant) -> Option<Arc<Peer<S>>> {
        let waiting = self.waiting.as_mut()?;
        waiting.awaited.retain(|peer| !peer.has_input_ended());
        if let Some(peer) = waiting.awaited.first() {
            if now < waiting.until {
                return None;
            }
            tracing::warn!(
                "{peer} has closed but is not read to its end; newer connections may overtake it"
            );
        }
        self.withdraw()
    }
}
