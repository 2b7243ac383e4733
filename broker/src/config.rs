use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use fims_wire::subscription::Refusal;
use fims_wire::subscription::Subscription;
use fims_wire::{DEFAULT_SOCKET, FIELD_BYTES_MAX, MESSAGE_BYTES_MAX, uri};

use crate::{AccessRules, Error, IoDriver, Loss, Placement};
use fims_broker_logic::{self as logic, Settings};

const WORKERS_MAX: usize = 1024;

/// Keeps every deadline within what a clock can represent.
const DURATION_MAX: Duration = Duration::from_secs(24 * 3600);

/// A broker's settings. Start from [`Config::default`], which has the defaults of `fims_server`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where to listen. A lock file is kept beside it, with `.lock` added to the name.
    pub socket: PathBuf,
    /// The socket's permission bits.
    pub socket_mode: u32,
    /// The socket's group id, if not the broker's own.
    pub socket_group: Option<u32>,
    /// How many worker threads there are.
    pub workers: usize,
    /// Whether each worker is pinned to one of the CPUs that the starting thread may use.
    pub pin_workers: bool,
    /// Which worker reads a connection.
    pub placement: Placement,
    /// How the bytes are moved.
    pub io: IoDriver,
    /// The largest frame. Less is advertised if the host's sockets cannot carry this much.
    pub max_message_size: usize,
    /// What may wait for one subscriber whose socket is full.
    pub backlog_bytes: usize,
    /// What may wait for all subscribers together. A frame that several wait for counts once.
    pub total_backlog_bytes: usize,
    /// A queued `pub` of this age is shed if a newer one for its URI is queued.
    pub pub_age_max: Option<Duration>,
    /// Any other queued message of this age is shed. Neither limit applies to a `lossless` sender.
    pub command_age_max: Option<Duration>,
    /// Further connections are closed at once.
    pub max_connections: usize,
    /// Further clients get no lane, and stay on their sockets. A lane takes up to 4 MiB.
    pub max_lanes: usize,
    /// How long a client may take to say its name.
    pub handshake_timeout: Duration,
    /// How long a `lossless` sender is held back for a subscriber that reads nothing.
    pub hold_timeout: Duration,
    /// How long a worker keeps looking for work before it sleeps.
    pub busy_poll: Duration,
    /// The original's key file, for a bus whose clients use its encryption. There is none by
    /// default, whereas `fims_server` looks where the original does.
    pub legacy_key_file: Option<PathBuf>,
    /// With rules, what they do not allow is denied.
    pub access: Option<AccessRules>,
    /// The newest `pub` of each URI under these prefixes, which may be patterns, is kept.
    pub retain: Vec<String>,
    /// What those last values may take together.
    pub retain_bytes: usize,
    /// What a [takeover](crate::takeover) may lose. One that would lose anything else is refused.
    pub may_drop: Vec<Loss>,
}

impl Default for Config {
    fn default() -> Self {
        let usual = Settings::default();
        Self {
            socket: DEFAULT_SOCKET.into(),
            socket_mode: 0o660,
            socket_group: None,
            workers: std::thread::available_parallelism().map_or(1, usize::from).min(WORKERS_MAX),
            pin_workers: true,
            placement: Placement::Adaptive,
            io: IoDriver::Auto,
            max_message_size: usual.message_bytes_max,
            backlog_bytes: usual.backlog_bytes,
            total_backlog_bytes: usual.total_backlog_bytes,
            pub_age_max: usual.pub_age_max,
            command_age_max: usual.command_age_max,
            max_connections: usual.connections_max,
            max_lanes: usual.lanes_max,
            handshake_timeout: usual.handshake_timeout,
            hold_timeout: usual.hold_timeout,
            busy_poll: Duration::ZERO,
            legacy_key_file: None,
            access: None,
            retain: Vec::new(),
            retain_bytes: 64 << 20,
            may_drop: Vec::new(),
        }
    }
}

impl Config {
    /// The broker's own answers must fit.
    pub(crate) const MESSAGE_BYTES: RangeInclusive<usize> = 1024..=MESSAGE_BYTES_MAX;

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let require = |is_met: bool, rule: String| is_met.then_some(()).ok_or(Error::Config(rule));
        require(
            (1..=WORKERS_MAX).contains(&self.workers),
            format!("the number of workers must be from 1 to {WORKERS_MAX}"),
        )?;
        require(
            Self::MESSAGE_BYTES.contains(&self.max_message_size),
            format!(
                "the message limit must be from {} to {MESSAGE_BYTES_MAX} bytes",
                Self::MESSAGE_BYTES.start()
            ),
        )?;
        self.retain.iter().try_for_each(|prefix| check_retained(prefix))?;
        require(self.socket_mode <= 0o777, "the socket mode must be from 0 to 0777".into())?;
        require(self.max_connections > 0, "the connection limit must be at least 1".into())?;
        require(
            !self.handshake_timeout.is_zero(),
            "the handshake time-out must be above 0".into(),
        )?;
        require(
            self.command_age_max != Some(Duration::ZERO),
            "the age limit of commands must be above 0; to have none, leave it out".into(),
        )?;
        require(
            self.handshake_timeout.max(self.hold_timeout).max(self.busy_poll) <= DURATION_MAX,
            "no time-out or polling time may be longer than a day".into(),
        )
    }
}

fn check_retained(prefix: &str) -> Result<(), Error> {
    let why = match Subscription::to(prefix).check() {
        Err(Refusal::InvalidPattern(_, why)) => why,
        _ if prefix.len() > FIELD_BYTES_MAX => "no URI is longer than 255 bytes",
        _ if uri::is_reserved(prefix.as_bytes()) => "what is under /_bus is always kept",
        _ => return Ok(()),
    };
    Err(Error::Config(format!("cannot retain {prefix:?}: {why}")))
}

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        Self {
            workers: config.workers,
            placement: match config.placement {
                Placement::Adaptive => logic::Placement::Adaptive,
                Placement::Spread => logic::Placement::Spread,
            },
            message_bytes_max: config.max_message_size,
            backlog_bytes: config.backlog_bytes,
            total_backlog_bytes: config.total_backlog_bytes,
            connections_max: config.max_connections,
            lanes_max: config.max_lanes,
            handshake_timeout: config.handshake_timeout,
            hold_timeout: config.hold_timeout,
            pub_age_max: config.pub_age_max,
            command_age_max: config.command_age_max,
        }
    }
}
