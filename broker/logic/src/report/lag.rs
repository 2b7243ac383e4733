//! The lines about a subscriber that is behind, which come before it loses anything.

use std::time::{Duration, Instant};

use tracing::warn;

use crate::peer::Peer;

const LAG_LOGGED_MIN: Duration = Duration::from_secs(2);

/// Names a subscriber once when its lag is long, and again when its backlog has been written.
pub fn follow_lag<T>(peer: &Peer<T>, now: Instant) {
    let mut outbox = peer.outbox.lock();
    let (lag, frames) = (outbox.backlog().lag(now), outbox.backlog().frames());
    let is_lagging =
        if outbox.reported.is_lagging { !outbox.is_idle() } else { lag >= LAG_LOGGED_MIN };
    if !outbox.is_open()
        || std::mem::replace(&mut outbox.reported.is_lagging, is_lagging) == is_lagging
    {
        return;
    }
    drop(outbox);
    if is_lagging {
        let seconds = lag.as_secs_f32();
        warn!(
            "{peer} is lagging: the oldest of its {frames} queued messages is {seconds:.1} s old"
        );
    } else {
        warn!("{peer} has caught up");
    }
}
