//! Which member of a queue group gets a message: of the fittest, the one that has waited longest.

use std::sync::Arc;
use std::time::Instant;

use super::target::Target;
use crate::bus::Bus;
use crate::peer::{Peer, Standing};
use crate::types::Transport;
use crate::types::sync::Ordering;

pub struct Picker<T> {
    /// Each member's last pick, and its place among the members.
    turns: Vec<(usize, usize, Arc<Peer<T>>)>,
    /// For the last frame, the index of the peer that each group gave it to.
    pub picked: Vec<Option<usize>>,
}

impl<T: Transport> Picker<T> {
    pub fn new() -> Self {
        Self { turns: Vec::new(), picked: Vec::new() }
    }

    /// Gives `None` if all have left.
    pub fn pick<'a>(
        &mut self,
        members: &'a [Target<T>],
        bus: &Bus<T>,
        now: Instant,
    ) -> Option<&'a Target<T>> {
        self.turns.extend(members.iter().enumerate().filter_map(|(place, member)| {
            let peer = member.peer.upgrade().filter(|peer| !peer.has_left())?;
            Some((peer.last_pick.load(Ordering::Relaxed), place, peer))
        }));
        self.turns.sort_unstable_by_key(|&(last_pick, place, _)| (last_pick, place));
        let mut fittest: Option<(Standing, usize, Arc<Peer<T>>)> = None;
        for (_, place, peer) in self.turns.drain(..) {
            let standing = peer.outbox.lock().standing(&peer.transport, &bus.settings, now);
            if fittest.as_ref().is_none_or(|(best, ..)| standing < *best) {
                fittest = Some((standing, place, peer));
            }
            if standing == Standing::default() {
                break;
            }
        }
        let (_, place, peer) = fittest?;
        peer.outbox.lock().note_pick();
        peer.last_pick.store(bus.picks.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
        Some(&members[place])
    }
}
