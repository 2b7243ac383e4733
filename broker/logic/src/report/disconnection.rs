//! The line about a connection that has ended.

use fims_wire::stats::Shed;
use tracing::{debug, info, warn};

use crate::peer::Peer;
use crate::types::Reason;

pub fn log_disconnection<T>(peer: &Peer<T>, reason: Reason, shed: &Shed) {
    let profile = peer.profile.lock();
    let (skipped, denied) = (profile.inbound.malformed, profile.denials());
    drop(profile);
    let mut line = format!("{peer} is disconnected: {}", reason.name());
    if shed.total() > 0 {
        line += &format!("; messages shed: {}", describe(shed));
    }
    if skipped > 0 {
        line += &format!("; malformed frames skipped: {skipped}");
    }
    if denied > 0 {
        line += &format!("; frames denied: {denied}");
    }
    let is_orderly = matches!(reason, Reason::ClosedByClient | Reason::Shutdown);
    if !is_orderly || skipped + denied > 0 || shed.total() > shed.disconnected {
        warn!("{line}");
    } else if shed.total() > 0 {
        info!("{line}");
    } else {
        debug!("{line}");
    }
}

/// The reasons that apply, with their counts.
pub fn describe(shed: &Shed) -> String {
    let reasons = [
        (shed.backlog_full, "its backlog was full (--backlog-bytes)"),
        (shed.total_backlog_full, "all backlogs were full (--total-backlog-bytes)"),
        (shed.pub_too_old, "they were too old, and newer ones waited (--pub-age-max)"),
        (shed.command_too_old, "they were too old (--command-age-max)"),
        (shed.oversized, "the frame was too large for it"),
        (shed.disconnected, "it had gone"),
        (shed.shutdown, "the broker stopped"),
    ];
    let present = reasons.iter().filter(|(count, _)| *count > 0);
    present.map(|(count, reason)| format!("{count} as {reason}")).collect::<Vec<_>>().join(", ")
}
