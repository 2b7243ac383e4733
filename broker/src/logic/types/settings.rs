use std::time::Duration;

/// The worker that accepts connections, and on which a quiet bus runs.
pub const ACCEPTING_WORKER: usize = 0;

/// The settings that the logic follows. [`Config`](crate::Config) describes them.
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
}

/// Which worker reads a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Placement {
    /// The first, until it is busy and there is load to share
    Adaptive,
    /// Each in turn, once the connection has sent its first frame
    Spread,
}
