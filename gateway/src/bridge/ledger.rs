//! What has crossed and what has not. Every loss is counted at once, and logged without a flood.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fims_wire::FIELD_BYTES_MAX;
use log::{debug, info, warn};
use parking_lot::Mutex;

/// Between two lines about one kind of loss.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

/// From this lag on it is warned of.
const LAG_WARNED: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Export,
    Import,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    NatsAway,
    BusAway,
    QueueFull,
    Missing,
    Stale,
    Expired,
    Oversized,
    Sealed,
    Malformed,
    Denied,
    LateReply,
    Shutdown,
    ServiceError,
    Unlisted,
    Ambiguous,
}

const DIRECTIONS: [(Direction, &str); 2] =
    [(Direction::Export, "export"), (Direction::Import, "import")];

/// Each with its label and its explanation.
const LOSSES: [(Loss, &str, &str); 15] = [
    (Loss::NatsAway, "nats_away", "there was no connection to NATS"),
    (Loss::BusAway, "bus_away", "there was no connection to the broker"),
    (Loss::QueueFull, "queue_full", "they came faster than they could be passed on"),
    (Loss::Missing, "missing", "another bridge heard them, and they never arrived"),
    (Loss::Stale, "stale", "they were older than stale_after, or the hosts' clocks differ by that"),
    (Loss::Expired, "expired", "their sender's time-out had passed"),
    (Loss::Oversized, "oversized", "they were over NATS's max_payload or a limit of the bus"),
    (Loss::Sealed, "sealed", "they were sealed, and would need a mount point or another replyto"),
    (
        Loss::Malformed,
        "malformed",
        "their subject is misspelt, or their reply subject or headers make no safe fims message",
    ),
    (Loss::Denied, "denied", "NATS's permissions or the broker's access rules forbid them"),
    (Loss::LateReply, "late_reply", "the routes of these replies had expired"),
    (Loss::Shutdown, "shutdown", "the gateway stopped first"),
    (
        Loss::ServiceError,
        "service_error",
        "a NATS service replied with an error, which the bus cannot carry",
    ),
    (Loss::Unlisted, "unlisted", "no entry of the bridge's file names their method and URI"),
    (Loss::Ambiguous, "ambiguous", "at a change of server, they could not be told from copies"),
];

#[derive(Default)]
struct Account {
    total: u64,
    reported: u64,
    reported_at: Option<Instant>,
    /// The URI or subject of the last.
    example: Vec<u8>,
}

#[derive(Default)]
pub struct Ledger {
    pub is_connected: AtomicBool,
    pub connections: AtomicU64,
    /// When the bridge read the oldest export that its present server has yet to confirm.
    pub oldest_export: Mutex<Option<Instant>>,
    is_lagging: AtomicBool,
    passed: [AtomicU64; 2],
    unanswered: [AtomicU64; 2],
    lost: Mutex<[[Account; LOSSES.len()]; 2]>,
    unconfirmed: AtomicU64,
    returned: AtomicU64,
    has_seen_clock_ahead: AtomicBool,
}

impl Ledger {
    pub fn pass(&self, direction: Direction, count: u64) {
        self.passed[direction as usize].fetch_add(count, Ordering::Relaxed);
    }

    pub fn lose(&self, direction: Direction, loss: Loss, count: u64, example: &[u8]) {
        if count == 0 {
            return;
        }
        let account = &mut self.lost.lock()[direction as usize][loss as usize];
        account.total = account.total.saturating_add(count);
        example[..example.len().min(FIELD_BYTES_MAX)].clone_into(&mut account.example);
    }

    /// No loss in itself: a request also crosses when a local program replies to it.
    pub fn note_unanswered(&self, direction: Direction, uri: &[u8]) {
        self.unanswered[direction as usize].fetch_add(1, Ordering::Relaxed);
        debug!("a request to {} crossed, and no reply did", uri.escape_ascii());
    }

    /// They count as exported too, since they were handed over.
    pub fn note_unconfirmed(&self, count: u64) {
        self.pass(Direction::Export, count);
        self.unconfirmed.fetch_add(count, Ordering::Relaxed);
    }

    /// No loss, since this bus has had it.
    pub fn note_returned(&self, uri: &[u8]) {
        if (self.returned.fetch_add(1, Ordering::Relaxed) + 1).is_power_of_two() {
            warn!(
                "a message to {} has come back to this bus, and is not imported; if the bridges \
                 form a ring, other hosts get a copy by each way round it",
                uri.escape_ascii()
            );
        }
    }

    pub fn unconfirmed(&self) -> u64 {
        self.unconfirmed.load(Ordering::Relaxed)
    }

    pub fn returned(&self) -> u64 {
        self.returned.load(Ordering::Relaxed)
    }

    pub fn note_clock_ahead(&self, by_ms: u64) {
        if !self.has_seen_clock_ahead.swap(true, Ordering::Relaxed) {
            warn!(
                "another host's clock is {by_ms} ms ahead, so its commands can be that late unnoticed"
            );
        }
    }

    /// The bridge reads the bus however slow NATS is, so the broker cannot show this.
    pub fn lag(&self, now: Instant) -> Duration {
        self.oldest_export.lock().map_or(Duration::ZERO, |oldest| now - oldest)
    }

    /// Warns once, until the lag has halved.
    pub fn report_lag(&self, now: Instant) {
        let lag = self.lag(now);
        if lag < LAG_WARNED / 2 {
            self.is_lagging.store(false, Ordering::Relaxed);
        } else if lag >= LAG_WARNED && !self.is_lagging.swap(true, Ordering::Relaxed) {
            warn!("the bridge's exports lag by {lag:.1?}, as NATS or the link to it is too slow");
        }
    }

    /// Logs the losses that are due, or with `None` all.
    pub fn report(&self, now: Option<Instant>) {
        let mut lines = Vec::new();
        for (accounts, (_, direction)) in self.lost.lock().iter_mut().zip(DIRECTIONS) {
            for (account, (loss, label, why)) in accounts.iter_mut().zip(LOSSES) {
                let is_due = account
                    .reported_at
                    .zip(now)
                    .is_none_or(|(at, now)| now - at >= REPORT_INTERVAL);
                let Account { total, reported, example, .. } = &*account;
                // The file may well mean to leave these out, so they are logged ever more rarely.
                let is_known = loss == Loss::Unlisted && total / 2 < *reported;
                if total > reported && is_due && !is_known {
                    let last = match example.is_empty() {
                        true => String::new(),
                        false => format!("; the last was for {}", example.escape_ascii()),
                    };
                    let lately = total - reported;
                    lines.push(format!(
                        "{direction} has lost {lately} as {label}, {total} so far: {why}{last}"
                    ));
                    (account.reported, account.reported_at) = (account.total, now);
                }
            }
        }
        lines.iter().for_each(|line| warn!("{line}"));
    }

    pub fn report_totals(&self) {
        self.report(None);
        let [(_, exported), (_, imported)] = self.passed();
        let lost = self.lost().iter().fold(0_u64, |sum, (.., count)| sum.saturating_add(*count));
        info!("the bridge has exported {exported}, imported {imported} and lost {lost}");
    }

    pub fn passed(&self) -> [(&'static str, u64); 2] {
        by_direction(&self.passed)
    }

    pub fn unanswered(&self) -> [(&'static str, u64); 2] {
        by_direction(&self.unanswered)
    }

    /// By direction and reason.
    pub fn lost(&self) -> Vec<(&'static str, &'static str, u64)> {
        let lost = &*self.lost.lock();
        let rows = DIRECTIONS.into_iter().flat_map(|(direction, way)| {
            LOSSES
                .map(|(loss, label, _)| (way, label, lost[direction as usize][loss as usize].total))
        });
        rows.collect()
    }
}

pub fn warn_of_unconfirmed(count: u64) {
    if count > 0 {
        warn!(
            "NATS has not confirmed the last {count} exports, so they may or may not have arrived"
        );
    }
}

fn by_direction(counts: &[AtomicU64; 2]) -> [(&'static str, u64); 2] {
    DIRECTIONS.map(|(direction, label)| (label, counts[direction as usize].load(Ordering::Relaxed)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_are_in_the_order_of_their_enums() {
        assert!(LOSSES.iter().enumerate().all(|(index, (loss, ..))| *loss as usize == index));
        assert!(DIRECTIONS.iter().enumerate().all(|(index, (way, _))| *way as usize == index));
    }
}
