//! Reports trouble when it starts, at intervals while it lasts, and when it ends: a few lines for
//! each client, however many messages are involved.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tracing::warn;

use super::Peer;

pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Messages to the client are being shed.
    Loss,
    /// Frames from the client are being skipped.
    Malformed,
    /// The access rules are denying its frames.
    Denial,
}

struct Watch<S> {
    /// If it goes first, the line about its disconnection has the totals.
    peer: Weak<Peer<S>>,
    trouble: Trouble,
    count_at_start: u64,
    count_reported: u64,
    due: Instant,
}

pub struct Watchlist<S> {
    /// In order of `due`.
    watches: std::collections::VecDeque<Watch<S>>,
}

impl<S> Watchlist<S> {
    pub fn new() -> Self {
        Self { watches: Default::default() }
    }

    /// Follows trouble whose start the caller has logged. `count` is the client's tally before it.
    pub fn watch(&mut self, peer: &Arc<Peer<S>>, trouble: Trouble, count: u64, now: Instant) {
        self.watches.push_back(Watch {
            peer: Arc::downgrade(peer),
            trouble,
            count_at_start: count,
            count_reported: count,
            due: now + REPORT_INTERVAL,
        });
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watches.front().map(|watch| watch.due)
    }

    pub fn handle_time(&mut self, now: Instant) {
        while self.deadline().is_some_and(|due| due <= now) {
            if let Some(mut watch) = self.watches.pop_front()
                && watch.report()
            {
                watch.due = now + REPORT_INTERVAL;
                self.watches.push_back(watch);
            }
        }
    }
}

impl<S> Watch<S> {
    /// Says whether the trouble goes on.
    fn report(&mut self) -> bool {
        let Some(peer) = self.peer.upgrade() else { return false };
        let count = match self.trouble {
            Trouble::Loss => {
                let mut outbox = peer.outbox.lock();
                outbox.is_watched = outbox.lost() > self.count_reported;
                outbox.lost()
            }
            Trouble::Malformed => {
                let mut profile = peer.profile.lock();
                profile.is_watched = profile.inbound.malformed > self.count_reported;
                profile.inbound.malformed
            }
            Trouble::Denial => {
                let mut profile = peer.profile.lock();
                let denials = profile.inbound.denied + profile.inbound.control_denied;
                profile.are_denials_watched = denials > self.count_reported;
                denials
            }
        };
        let (lately, in_all) = (count - self.count_reported, count - self.count_at_start);
        match (self.trouble, lately) {
            (Trouble::Loss, 0) => warn!("{peer} has stopped losing messages: {in_all} were shed"),
            (Trouble::Loss, _) => {
                warn!("{peer} is losing messages: {lately} shed lately, {in_all} so far")
            }
            (Trouble::Denial, 0) => warn!("{peer} is no longer being denied: {in_all} frames were"),
            (Trouble::Denial, _) => {
                warn!("{peer} is being denied: {lately} frames lately, {in_all} so far")
            }
            (Trouble::Malformed, 0) => {
                warn!("{peer} has stopped sending malformed frames: {in_all} were skipped");
            }
            (Trouble::Malformed, _) => {
                warn!(
                    "{peer} is sending malformed frames: {lately} skipped lately, {in_all} so far"
                );
            }
        }
        self.count_reported = count;
        lately > 0
    }
}
