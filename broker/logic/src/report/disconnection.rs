//! The line about a connection that has ended.

use fims_wire::stats::Outbound;
use tracing::{debug, info, warn};

use crate::peer::Peer;
use crate::types::{Reason, Transport};

pub fn log_disconnection<T: Transport>(peer: &Peer<T>, reason: Reason) {
    let outbox = peer.outbox.lock();
    let (counts, is_exact) = (outbox.counts(), outbox.has_lane_receipts(&peer.transport));
    drop(outbox);
    let Outbound { shed, unread, expired, .. } = counts;
    let profile = peer.profile.lock();
    let (skipped, denied) = (profile.inbound.malformed, profile.denials());
    drop(profile);
    let mut line = format!("{peer} is disconnected: {}", reason.name());
    line += &describe(&counts, "messages shed");
    if unread > 0 {
        line +=
            &format!("; messages left unread: {}{unread}", if is_exact { "" } else { "about " });
    }
    if skipped > 0 {
        line += &format!("; malformed frames skipped: {skipped}");
    }
    if denied > 0 {
        line += &format!("; frames denied: {denied}");
    }
    let is_orderly = matches!(reason, Reason::ClosedByClient | Reason::Shutdown);
    if !is_orderly || skipped + denied + unread + expired > 0 || shed.total() > shed.disconnected {
        warn!("{line}");
    } else if shed.total() > 0 {
        info!("{line}");
    } else {
        debug!("{line}");
    }
}

/// The clauses on what was shed and what the client has skipped, each after a semicolon.
pub fn describe(Outbound { shed, expired, .. }: &Outbound, heading: &str) -> String {
    let reasons = [
        (shed.backlog_full, "its backlog was full (--backlog-bytes)"),
        (shed.total_backlog_full, "all backlogs were full (--total-backlog-bytes)"),
        (shed.pub_too_old, "they were too old, and newer ones waited (--pub-age-max)"),
        (shed.command_too_old, "they were too old (--command-age-max)"),
        (shed.timed_out, "their senders had timed out"),
        (shed.oversized, "the frame was too large for it"),
        (shed.disconnected, "it had gone"),
        (shed.shutdown, "the broker stopped"),
    ];
    let present = reasons.iter().filter(|(count, _)| *count > 0);
    let reasons: Vec<_> = present.map(|(count, reason)| format!("{count} as {reason}")).collect();
    let shed = (shed.total() > 0).then(|| format!("; {heading}: {}", reasons.join(", ")));
    let expired = (*expired > 0).then(|| format!("; expired before it read them: {expired}"));
    shed.into_iter().chain(expired).collect()
}
