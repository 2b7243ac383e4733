//! Reports trouble when it starts, at intervals while it lasts, and when it ends: a few lines for
//! each client, however many messages are involved.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fims_wire::stats::Outbound;
use tracing::{debug, warn};

use super::disconnection::describe;
use crate::peer::Peer;
use crate::types::Credentials;

const REPORT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    /// Messages to the client are being shed.
    Loss,
    /// Frames from the client are being skipped.
    Malformed,
    /// The access rules are denying its frames.
    Denial,
}

struct Watch<T> {
    /// If it goes first, the line about its disconnection has the totals.
    peer: Weak<Peer<T>>,
    trouble: Trouble,
    count_at_start: u64,
    count_reported: u64,
    due: Instant,
}

pub struct Watchlist<T> {
    /// In order of `due`.
    watches: VecDeque<Watch<T>>,
}

impl<T> Watchlist<T> {
    pub fn new() -> Self {
        Self { watches: Default::default() }
    }

    /// The caller has noted in the outbox that its loss is reported. It had lost `lost_before` until now.
    pub fn note_loss(
        &mut self,
        peer: &Arc<Peer<T>>,
        counts: &Outbound,
        lost_before: u64,
        now: Instant,
    ) {
        let mut line =
            format!("{peer} has started losing messages{}", describe(counts, "shed so far"));
        if counts.unread > 0 {
            line += &format!("; discarded unread so far: {}", counts.unread);
        }
        warn!("{line}");
        self.watch(peer, Trouble::Loss, lost_before, now);
    }

    /// For a frame that has just been counted as malformed.
    pub fn note_malformed(&mut self, peer: &Arc<Peer<T>>, flaw: impl fmt::Display, now: Instant) {
        let mut profile = peer.profile.lock();
        if !std::mem::replace(&mut profile.are_malformed_watched, true) {
            warn!("{peer} sent a malformed frame, which was skipped: {flaw}");
            self.watch(peer, Trouble::Malformed, profile.inbound.malformed - 1, now);
        }
    }

    /// For a frame that has just been counted as denied.
    pub fn note_denial(&mut self, peer: &Arc<Peer<T>>, what: fmt::Arguments<'_>, now: Instant) {
        let mut profile = peer.profile.lock();
        let denials = profile.denials();
        let is_watched = std::mem::replace(&mut profile.are_denials_watched, true);
        drop(profile);
        let Credentials { uid, gid, .. } = peer.credentials;
        let line = format_args!("{peer}, uid {uid} and gid {gid}, was denied {what}");
        if is_watched {
            debug!("{line}");
        } else {
            warn!("{line}");
            self.watch(peer, Trouble::Denial, denials - 1, now);
        }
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

    /// Follows trouble whose start has been logged. `count` is the client's tally before it.
    fn watch(&mut self, peer: &Arc<Peer<T>>, trouble: Trouble, count: u64, now: Instant) {
        self.watches.push_back(Watch {
            peer: Arc::downgrade(peer),
            trouble,
            count_at_start: count,
            count_reported: count,
            due: now + REPORT_INTERVAL,
        });
    }
}

impl<T> Watch<T> {
    /// Says whether the trouble goes on.
    fn report(&mut self) -> bool {
        let Some(peer) = self.peer.upgrade() else { return false };
        let count = match self.trouble {
            Trouble::Loss => {
                let mut outbox = peer.outbox.lock();
                outbox.reported.is_losing = outbox.lost() > self.count_reported;
                outbox.lost()
            }
            Trouble::Malformed => {
                let mut profile = peer.profile.lock();
                profile.are_malformed_watched = profile.inbound.malformed > self.count_reported;
                profile.inbound.malformed
            }
            Trouble::Denial => {
                let mut profile = peer.profile.lock();
                profile.are_denials_watched = profile.denials() > self.count_reported;
                profile.denials()
            }
        };
        let (lately, in_all) = (count - self.count_reported, count - self.count_at_start);
        let (doing, befell) = match self.trouble {
            Trouble::Loss => ("losing messages", "shed"),
            Trouble::Malformed => ("sending malformed frames", "skipped"),
            Trouble::Denial => ("being denied", "denied"),
        };
        match lately {
            0 => warn!("{peer} has stopped {doing}: {in_all} were {befell}"),
            _ => warn!("{peer} is {doing}: {lately} {befell} lately, {in_all} so far"),
        }
        self.count_reported = count;
        lately > 0
    }
}
