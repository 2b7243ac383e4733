//! The lines about a subscriber that is behind, which come before it loses anything.

use std::time::{Duration, Instant};

use tracing::warn;

use crate::peer::Peer;

const LAG_LOGGED_MIN: Duration = Duration::from_secs(2);
const CAUGHT_UP_LAG_MAX: Duration = Duration::from_millis(250);

/// Names a subscriber once when its lag is long, and again when it has caught up.
pub fn follow_lag<T>(peer: &Peer<T>, now: Instant) {
    let mut outbox = peer.outbox.lock();
    let (lag, frames) = (outbox.lag(now), outbox.unread_messages());
    let is_lagging = if outbox.reported.is_lagging {
        !outbox.is_idle() || lag > CAUGHT_UP_LAG_MAX
    } else {
        lag >= LAG_LOGGED_MIN
    };
    if !outbox.is_open()
        || std::mem::replace(&mut outbox.reported.is_lagging, is_lagging) == is_lagging
    {
        return;
    }
    drop(outbox);
    if is_lagging {
        let seconds = lag.as_secs_f32();
        warn!(
            "{peer} is lagging: the oldest of its {frames} waiting messages is {seconds:.1} s old"
        );
    } else {
        warn!("{peer} has caught up");
    }
}
