//! The limit on all backlogs together.

use std::sync::Arc;

use crate::logic::bus::Bus;
use crate::logic::peer::{Outbox, Peer};
use crate::logic::types::sync::Ordering;

/// Trimming goes this fraction below the limit, so that it is not needed for every frame.
const TRIM_SLACK_DIVISOR: usize = 64;

/// Brings the total up to date with one outbox, and says whether that has grown.
pub fn charge<T>(bus: &Bus<T>, peer: &Peer<T>, outbox: &Outbox) -> bool {
    let bytes = outbox.backlog_bytes();
    let bytes_before = peer.backlog_bytes.swap(bytes, Ordering::Relaxed);
    bus.backlog_bytes.fetch_add(bytes.wrapping_sub(bytes_before), Ordering::Relaxed);
    bytes > bytes_before
}

/// If the total is over its limit: the common level at which all fit, and the peers above it.
pub fn excess<T>(bus: &Bus<T>) -> Option<(usize, Vec<Arc<Peer<T>>>)> {
    let bytes_max = bus.settings.total_backlog_bytes;
    if bus.backlog_bytes.load(Ordering::Relaxed) <= bytes_max {
        return None;
    }
    let backlogs = bus.registry.select(|peer| {
        let bytes = peer.backlog_bytes.load(Ordering::Relaxed);
        (bytes > 0).then(|| (bytes, peer.clone()))
    });
    let sizes = backlogs.iter().map(|&(bytes, _)| bytes).collect();
    let level = common_level(sizes, bytes_max - bytes_max / TRIM_SLACK_DIVISOR);
    let above = backlogs.into_iter().filter(|&(bytes, _)| bytes > level);
    Some((level, above.map(|(_, peer)| peer).collect()))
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
