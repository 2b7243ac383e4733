//! A worker's only way into an outbox.
//!
//! Whatever is done there, the consequences are drawn here: the total is charged, a new backlog
//! gets this worker as its drainer, held senders are woken, and the start of loss is logged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use tracing::warn;

use super::outbox::{Drain, Outbox};
use super::sync::Ordering;
use super::watchlist::{Trouble, Watchlist};
use super::{Action, Bus, Peer, Socket, Writer};

/// How long a socket that took nothing is left alone.
const DRAIN_PAUSE: Duration = Duration::from_millis(2);

/// Trimming goes this fraction below the total limit, so that it is not needed for every frame.
const TRIM_SLACK_DIVISOR: usize = 64;

/// How long after a backlog or a connection has gone its memory is given back.
const RELEASE_DELAY: Duration = Duration::from_secs(1);

/// With more than this still queued, giving memory back takes long and is soon undone.
const RELEASE_BACKLOG_BYTES_MAX: usize = 1 << 20;

pub struct Courier<S> {
    pub bus: Arc<Bus<S>>,
    pub worker: usize,
    /// The time of the event being handled.
    pub now: Instant,
    pub actions: VecDeque<Action<S>>,
    pub watchlist: Watchlist<S>,
    drains: Slab<Arc<Peer<S>>>,
    paused_drains: VecDeque<(Instant, usize)>,
    release_memory_at: Option<Instant>,
}

impl<S: Socket> Courier<S> {
    pub fn new(bus: Arc<Bus<S>>, worker: usize, now: Instant) -> Self {
        Self {
            bus,
            worker,
            now,
            actions: VecDeque::new(),
            watchlist: Watchlist::new(),
            drains: Slab::new(),
            paused_drains: VecDeque::new(),
            release_memory_at: None,
        }
    }

    /// Runs `work` under the peer's lock.
    #[inline]
    pub fn with_outbox<R>(
        &mut self,
        peer: &Arc<Peer<S>>,
        work: impl FnOnce(&mut Outbox, &Bus<S>) -> R,
    ) -> R {
        let (result, has_grown) = self.lock_and_settle(peer, work);
        if has_grown {
            self.enforce_total();
        }
        result
    }

    pub fn handle_writable(&mut self, writer: &mut impl Writer<S>, key: usize) {
        let peer = self.drains[key].clone();
        // Asked under the lock, so that nothing is written once a pause has seen this outbox.
        let drain = |outbox: &mut Outbox, bus: &Bus<S>| match bus.is_paused() {
            true => Drain::AfterPause,
            false => outbox.drain(writer, &peer.socket, &bus.rules),
        };
        match self.with_outbox(&peer, drain) {
            Drain::WhenWritable => self.actions.push_back(Action::WatchWritable { key, peer }),
            Drain::AfterPause => self.paused_drains.push_back((self.now + DRAIN_PAUSE, key)),
            Drain::Done => {
                self.drains.remove(key);
                self.finish_one();
            }
        }
    }

    /// A backlog has been drained, or a connection read to its end.
    pub fn finish_one(&mut self) {
        self.bus.unfinished.fetch_sub(1, Ordering::AcqRel);
        self.release_memory_at.get_or_insert(self.now + RELEASE_DELAY);
    }

    pub fn deadline(&self) -> Option<Instant> {
        let drain = self.paused_drains.front().map(|&(due, _)| due);
        [drain, self.watchlist.deadline(), self.release_memory_at].into_iter().flatten().min()
    }

    pub fn handle_time(&mut self) {
        while let Some(&(due, key)) = self.paused_drains.front()
            && due <= self.now
        {
            self.paused_drains.pop_front();
            self.actions.push_back(Action::WatchWritable { key, peer: self.drains[key].clone() });
        }
        self.watchlist.handle_time(self.now);
        if self.release_memory_at.take_if(|due| *due <= self.now).is_some()
            && self.bus.backlog_bytes.load(Ordering::Relaxed) <= RELEASE_BACKLOG_BYTES_MAX
        {
            self.actions.push_back(Action::ReleaseMemory);
        }
    }

    /// Also says whether the backlog grew.
    #[inline]
    fn lock_and_settle<R>(
        &mut self,
        peer: &Arc<Peer<S>>,
        work: impl FnOnce(&mut Outbox, &Bus<S>) -> R,
    ) -> (R, bool) {
        let mut outbox = peer.outbox.lock();
        let (was_idle, lost_before, was_cut_off) =
            (outbox.is_idle(), outbox.lost(), outbox.cut_off.is_some());
        let result = work(&mut outbox, &self.bus);
        if outbox.cut_off.is_some() && !was_cut_off {
            // Its reader now comes to the end of the input, and ends the session.
            peer.socket.shut_down();
        }
        if was_idle && outbox.is_idle() {
            return (result, false);
        }
        let has_grown = self.settle(peer, &mut outbox);
        if outbox.lost() > lost_before && !std::mem::replace(&mut outbox.is_watched, true) {
            let shed = outbox.counts().shed;
            drop(outbox);
            warn!("{peer} has started losing messages; shed so far: {}", describe(&shed));
            self.watchlist.watch(peer, Trouble::Loss, lost_before, self.now);
        }
        (result, has_grown)
    }

    fn settle(&mut self, peer: &Arc<Peer<S>>, outbox: &mut Outbox) -> bool {
        if !outbox.is_idle() && !std::mem::replace(&mut outbox.is_draining, true) {
            self.bus.unfinished.fetch_add(1, Ordering::AcqRel);
            let key = self.drains.insert(peer.clone());
            self.actions.push_back(Action::WatchWritable { key, peer: peer.clone() });
        }
        if !outbox.is_congested(&self.bus.rules) {
            self.actions
                .extend(outbox.waiting_workers.drain(..).map(|worker| Action::Wake { worker }));
        }
        let bytes = outbox.backlog_bytes();
        let bytes_before = peer.backlog_bytes.swap(bytes, Ordering::Relaxed);
        self.bus.backlog_bytes.fetch_add(bytes.wrapping_sub(bytes_before), Ordering::Relaxed);
        bytes > bytes_before
    }

    /// Cuts the largest backlogs down to a common level at which all fit.
    fn enforce_total(&mut self) {
        let bytes_max = self.bus.rules.total_backlog_bytes;
        if self.bus.backlog_bytes.load(Ordering::Relaxed) <= bytes_max {
            return;
        }
        let backlogs = self.bus.backlogs();
        let sizes = backlogs.iter().map(|&(bytes, _)| bytes).collect();
        let level = common_level(sizes, bytes_max - bytes_max / TRIM_SLACK_DIVISOR);
        for (_, peer) in backlogs.iter().filter(|&&(bytes, _)| bytes > level) {
            self.lock_and_settle(peer, |outbox, _| outbox.trim_to(level));
        }
    }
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

/// The reasons that apply, with their counts.
pub fn describe(shed: &fims_wire::stats::Shed) -> String {
    let reasons = [
        (shed.backlog_full, "its backlog was full (--backlog-bytes)"),
        (shed.total_backlog_full, "all backlogs were full (--total-backlog-bytes)"),
        (shed.oversized, "the frame was too large for it"),
        (shed.disconnected, "it had gone"),
        (shed.shutdown, "the broker stopped"),
    ];
    let present = reasons.iter().filter(|(count, _)| *count > 0);
    present.map(|(count, reason)| format!("{count} as {reason}")).collect::<Vec<_>>().join(", ")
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
