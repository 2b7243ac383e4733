//! A stopped subscriber whose backlog is at its limit, so that each message sheds another.

use std::time::Duration;

use fims_broker::Config;

use crate::rig::{Rig, encode, sub};
use crate::{BODY_BYTES, OPERATIONS};

const INTERVAL: Duration = Duration::from_micros(100);

/// What the broker charges beyond a frame's size.
const OVERHEAD_BYTES: usize = 96;

/// One in ten of the waiting frames is a `pub` that nothing supersedes, and they are the oldest.
const RARE_DIVISOR: usize = 10;

/// The backlog has about this many frames.
pub fn shedding(kind: &str, frames: usize) -> Box<dyn FnMut()> {
    let method = if kind == "command" { "set" } else { "pub" };
    let message = |n: usize| encode(method, &format!("/components/{n:06}"), &[b'x'; BODY_BYTES]);
    let mut config = Config::default();
    let bytes = frames * (message(0).len() + OVERHEAD_BYTES);
    match kind {
        "too-old" => config.pub_age_max = Some(INTERVAL * frames as u32),
        "total" => config.total_backlog_bytes = bytes,
        _ => config.backlog_bytes = bytes,
    }
    let mut rig = Rig::with(&config);
    let (subscriber, sender) = (rig.connect(false), rig.connect(false));
    rig.feed(subscriber, &[sub(&["/components".to_owned()])]);

    let rare: Vec<_> = (0..frames / RARE_DIVISOR).map(|n| message(500_000 + n)).collect();
    rig.feed_backlogs(sender, &rare, INTERVAL);
    // With more URIs than the backlog has room for, no `pub` is ever superseded.
    let uris = if kind == "latest" { 2 * frames } else { 16 };
    let packets: Vec<_> = (0..2 * frames).map(|n| message(n % uris)).collect();
    (0..2).for_each(|_| rig.feed_backlogs(sender, &packets, INTERVAL));
    let outbound = rig.stats().outbound;
    assert!(outbound.shed.total() > 2 * frames as u64 && outbound.queued > frames as u64 * 9 / 10);

    let mut starts = (0..packets.len()).step_by(OPERATIONS).cycle();
    Box::new(move || {
        let start = starts.next().expect("it never ends");
        rig.feed_backlogs(sender, &packets[start..][..OPERATIONS], INTERVAL);
    })
}
