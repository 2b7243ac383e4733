use std::time::{Duration, Instant};

use fims_wire::extension::Moment;

/// The worker that accepts connections, and on which a quiet bus runs.
pub const ACCEPTING_WORKER: usize = 0;

/// The settings that the logic follows. `fims_broker::Config` describes them.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub workers: usize,
    pub placement: Placement,
    pub message_bytes_max: usize,
    pub backlog_bytes: usize,
    pub total_backlog_bytes: usize,
    pub connections_max: usize,
    pub lanes_max: usize,
    pub handshake_timeout: Duration,
    pub hold_timeout: Duration,
    pub pub_age_max: Option<Duration>,
    pub command_age_max: Option<Duration>,
    /// When the clock that clients read stood at zero. Without it nothing has a deadline.
    pub epoch: Option<Instant>,
}

impl Settings {
    pub fn moment(&self, instant: Instant) -> Moment {
        let since = |epoch| instant.saturating_duration_since(epoch).as_micros() as u64;
        Moment(self.epoch.map_or(0, since))
    }

    #[inline]
    pub fn has_age_limit(&self) -> bool {
        self.pub_age_max.is_some() || self.command_age_max.is_some()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: 1,
            placement: Placement::Adaptive,
            message_bytes_max: fims_wire::MESSAGE_BYTES_MAX,
            backlog_bytes: 8 << 20,
            total_backlog_bytes: 256 << 20,
            connections_max: 16_384,
            lanes_max: 128,
            handshake_timeout: Duration::from_secs(10),
            hold_timeout: Duration::from_secs(5),
            pub_age_max: None,
            command_age_max: None,
            epoch: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Adaptive,
    Spread,
}
