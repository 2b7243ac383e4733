//! Keeps one-shot senders in order.
//!
//! When a script runs `fims_send` twice, the first has closed before the second connects, but its
//! frames may still lie unread in its socket, on any worker. So a new connection is greeted only
//! when every recent connection that has hung up has been read to its end. Meanwhile no other is
//! accepted.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::logic::peer::Peer;
use crate::logic::types::Transport;

/// How many of the newest open connections count as short-lived.
const RECENT_MAX: usize = 128;

/// Well within the two seconds that existing clients wait for their greeting.
const WAIT_MAX: Duration = Duration::from_secs(1);

struct Waiting<T> {
    newcomer: Arc<Peer<T>>,
    awaited: Vec<Arc<Peer<T>>>,
    until: Instant,
}

pub struct Admission<T> {
    recent: VecDeque<Weak<Peer<T>>>,
    waiting: Option<Waiting<T>>,
}

impl<T: Transport> Admission<T> {
    pub fn new() -> Self {
        Self { recent: VecDeque::new(), waiting: None }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_none()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.as_ref().map(|waiting| waiting.until)
    }

    /// Makes a new connection wait, until [`admit`](Self::admit) gives it back.
    pub fn begin(&mut self, newcomer: Arc<Peer<T>>, now: Instant) {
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
        self.recent.push_back(Arc::downgrade(&newcomer));
        self.waiting = Some(Waiting { newcomer, awaited, until: now + WAIT_MAX });
    }

    /// Gives up the connection that waits, ungreeted.
    pub fn withdraw(&mut self) -> Option<Arc<Peer<T>>> {
        self.waiting.take().map(|waiting| waiting.newcomer)
    }

    /// Starts anew from the open connections, oldest first, of which one may be ungreeted.
    pub fn restart(
        &mut self,
        mut open: Vec<Arc<Peer<T>>>,
        newcomer: Option<Arc<Peer<T>>>,
        now: Instant,
    ) {
        open.retain(|peer| newcomer.as_ref().is_none_or(|newcomer| newcomer.id != peer.id));
        self.recent =
            open[open.len().saturating_sub(RECENT_MAX)..].iter().map(Arc::downgrade).collect();
        if let Some(newcomer) = newcomer {
            self.begin(newcomer, now);
        }
    }

    pub fn admit(&mut self, now: Instant) -> Option<Arc<Peer<T>>> {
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
