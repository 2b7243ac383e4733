//! The limit on all backlogs together.
//!
//! The largest backlogs are cut down to a common level. A shared frame is freed only by the last
//! backlog to shed it, so the level that is enough cannot be known beforehand. It starts where it
//! would be if nothing were shared, and is lowered in small steps.

use std::sync::Arc;

use crate::bus::Bus;
use crate::peer::{Outbox, Peer};
use crate::types::sync::Ordering;

/// Trimming goes this fraction below the limit, so that it is not needed for every frame. It is
/// also the size of a step.
const TRIM_SLACK_DIVISOR: usize = 64;

/// Brings the total up to date with one outbox, and says whether that has made it grow.
pub fn charge<T>(bus: &Bus<T>, peer: &Peer<T>, outbox: &mut Outbox) -> bool {
    peer.backlog_bytes.store(outbox.backlog().charged_bytes(), Ordering::Relaxed);
    let change = outbox.take_total_change();
    bus.backlog_bytes.fetch_add(change as usize, Ordering::Relaxed);
    change > 0
}

/// A cut that is under way.
pub struct Cut<T> {
    pub level: usize,
    peers: Vec<Arc<Peer<T>>>,
}

impl<T> Cut<T> {
    /// Gives `None` if the total is within its limit.
    pub fn begin(bus: &Bus<T>) -> Option<Self> {
        let bytes_max = bus.settings.total_backlog_bytes;
        let excess = bus.backlog_bytes.load(Ordering::Relaxed).saturating_sub(bytes_max);
        if excess == 0 {
            return None;
        }
        let peers = bus.registry.select(|peer| (bytes_of(peer) > 0).then(|| peer.clone()));
        let sizes: Vec<usize> = peers.iter().map(|peer| bytes_of(peer)).collect();
        let budget =
            sizes.iter().sum::<usize>().saturating_sub(excess + bytes_max / TRIM_SLACK_DIVISOR);
        Some(Self { level: common_level(sizes, budget), peers })
    }

    pub fn peers_above(&self) -> impl Iterator<Item = &Arc<Peer<T>>> {
        self.peers.iter().filter(|peer| bytes_of(peer) > self.level)
    }

    /// Once those above the level have been cut: the next step, if one is needed and can help.
    pub fn go_on(mut self, bus: &Bus<T>) -> Option<Self> {
        let bytes_max = bus.settings.total_backlog_bytes;
        if bus.backlog_bytes.load(Ordering::Relaxed)
            <= bytes_max - bytes_max / TRIM_SLACK_DIVISOR / 2
        {
            return None;
        }
        // What is still above the level has only answers, which are never shed.
        self.peers.retain(|peer| (1..=self.level).contains(&bytes_of(peer)));
        let largest = self.peers.iter().map(|peer| bytes_of(peer)).max()?.min(self.level);
        self.level = largest.checked_sub(1 + largest / TRIM_SLACK_DIVISOR)?;
        Some(self)
    }
}

fn bytes_of<T>(peer: &Peer<T>) -> usize {
    peer.backlog_bytes.load(Ordering::Relaxed)
}

/// The highest level such that the sizes, each capped at it, fit the budget.
fn common_level(mut sizes: Vec<usize>, mut budget: usize) -> usize {
    sizes.sort_unstable();
    for (index, &size) in sizes.iter().enumerate() {
        let even_share = budget / (sizes.len() - index);
        if size > even_share {
            return even_share;
        }
        budget -= size;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::common_level;

    #[test]
    fn only_the_largest_give_way() {
        assert_eq!(common_level(vec![100, 10, 60], 90), 40);
        assert_eq!(common_level(vec![100, 10, 60], 150), 80);
        assert_eq!(common_level(vec![100, 10, 60], 170), usize::MAX);
    }
}
