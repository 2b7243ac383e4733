//! What time alone calls for. An outbox is reviewed at intervals for as long as anything waits for
//! its client or its lane is in use, so an idle one costs nothing.

use std::time::{Duration, Instant};

use fims_wire::extension::Features;

use super::Outbox;
use crate::types::{Rings, Settings, Transport, Writer};

/// A lane that has carried nothing for this long gives its spare pages back.
const SILENCE_MIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Review {
    Needless,
    Wanted,
    /// Some worker has taken it on.
    Running,
}

impl Outbox {
    #[inline]
    pub fn ask_for_review(&mut self) {
        if self.review == Review::Needless {
            self.review = Review::Wanted;
        }
    }

    /// Says whether another is needed.
    pub fn review<T: Transport>(
        &mut self,
        (writer, transport): (&mut impl Writer<T>, &T),
        settings: &Settings,
        now: Instant,
    ) -> bool {
        if self.is_closed {
            return false;
        }
        self.shed_old(settings, now);
        self.counts.shed.timed_out += self.backlog.shed_all_timed_out(settings.moment(now));
        self.look(transport);
        self.tell_counts((writer, transport));
        if self.congestion.is_stalled || !self.congestion.waiting_workers.is_empty() {
            self.look_for_progress(transport, now);
        }
        let is_lane_in_use = self.review_lane(transport, now);
        is_lane_in_use
            || !self.is_idle()
            || !self.writing.unread.is_empty()
            || self.untold != [0; 3]
    }

    /// Says whether it has been used lately.
    fn review_lane(&mut self, transport: &impl Transport, now: Instant) -> bool {
        let Some(lane) = transport.lane() else { return false };
        let position = lane.position();
        let Some((_, since)) = self.lane_seen.as_mut().filter(|(seen, _)| *seen == position) else {
            self.lane_seen = Some((position, now));
            return true;
        };
        if !lane.has_spare_pages() {
            return false;
        } else if now < *since + SILENCE_MIN {
            return true;
        }
        *since = now;
        let knows_release = self.features.contains(Features::RECEIPTS);
        lane.release_pages(if knows_release { Rings::Both } else { Rings::Down });
        false
    }
}
