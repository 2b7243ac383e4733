use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use fims_wire::subscription::{Refusal, Subscription};
use fims_wire::{DEFAULT_SOCKET, FIELD_BYTES_MAX, MESSAGE_BYTES_MAX, uri};
use humantime::{format_duration, parse_duration};

use crate::{AccessRules, Error, IoDriver, Loss, Placement};
use fims_broker_logic::{self as logic, Settings};

const WORKERS_MAX: usize = 1024;

/// Keeps every deadline within what a clock can represent.
const DURATION_MAX: Duration = Duration::from_secs(24 * 3600);

/// A broker's settings, which are also the flags of `fims_server`. Start from [`Config::default`].
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// Where to listen; PATH.lock is kept beside it
    #[arg(long, value_name = "PATH", env = fims_wire::SOCKET_VARIABLE, default_value_os_t = Config::default().socket)]
    pub socket: PathBuf,
    /// The socket's permissions, in octal, which it has before anyone can connect
    #[arg(long, value_name = "MODE", value_parser = octal, default_value = format!("{:04o}", Config::default().socket_mode))]
    pub socket_mode: u32,
    /// The socket's group, by name or number [default: the broker's own]
    #[arg(long, value_name = "GROUP", value_parser = group)]
    pub socket_group: Option<u32>,
    /// Worker threads; by default one for each CPU that may be used
    #[arg(long, value_name = "COUNT", default_value_t = Config::default().workers)]
    pub workers: usize,
    /// Whether each worker is pinned to one of the CPUs that the starting thread may use
    #[arg(long = "no-pin", action = clap::ArgAction::SetFalse)]
    #[arg(help = "Do not pin each worker to a CPU, as where a real-time task owns one")]
    pub pin_workers: bool,
    /// Which worker reads a connection
    #[arg(long, value_enum, default_value_t = Config::default().placement)]
    pub placement: Placement,
    /// How the bytes are moved; a named driver that cannot start is an error
    #[arg(long, value_name = "DRIVER", value_enum, default_value_t = Config::default().io)]
    pub io: IoDriver,
    /// Spend this long looking for work before sleeping, which trades a core for latency
    #[arg(long, value_name = "MICROSECONDS", value_parser = microseconds, default_value = "0")]
    pub busy_poll: Duration,
    /// The largest frame, header and strings included; a larger one is skipped. It is at least 1024, and net.core.wmem_max may allow less
    #[arg(long, value_name = "SIZE", value_parser = size, default_value_t = Config::default().max_message_size)]
    pub max_message_size: usize,
    /// What may wait for one subscriber whose socket or lane is full, before its messages are shed
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = show(Config::default().backlog_bytes))]
    pub backlog_bytes: usize,
    /// What may wait for all subscribers together; beyond it the largest backlogs are cut down to a common level
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = show(Config::default().total_backlog_bytes))]
    pub total_backlog_bytes: usize,
    /// Shed a queued pub of this age if a newer one for its URI is queued [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub pub_age_max: Option<Duration>,
    /// Shed any other queued message of this age, unless its sender is lossless [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub command_age_max: Option<Duration>,
    /// Keep the newest pub of each URI under this prefix or pattern, for clients that ask; it may be repeated [default: none]
    #[arg(long, value_name = "PREFIX")]
    pub retain: Vec<String>,
    /// What those last values may take together; a further one is still routed, but not kept
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = show(Config::default().retain_bytes))]
    pub retain_bytes: usize,
    /// Further connections are closed before their greeting
    #[arg(long, value_name = "COUNT", default_value_t = Config::default().max_connections)]
    pub max_connections: usize,
    /// Further clients get no lane of shared memory, and stay on their sockets; a lane takes up to 4 MiB
    #[arg(long, value_name = "COUNT", default_value_t = Config::default().max_lanes)]
    pub max_lanes: usize,
    /// A client that takes longer over its handshake is disconnected
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = format_duration(Config::default().handshake_timeout).to_string())]
    pub handshake_timeout: Duration,
    /// How long a lossless sender is held back for a subscriber that reads nothing
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = format_duration(Config::default().hold_timeout).to_string())]
    pub hold_timeout: Duration,
    /// Let a takeover lose these, which commas separate; otherwise it refuses if it lacks flags of the running broker that they need
    #[arg(long = "drop", value_name = "WHAT", value_enum, value_delimiter = ',')]
    pub may_drop: Vec<Loss>,
    /// The original's key file, for a bus whose clients use its encryption. There is none by
    /// default, whereas `fims_server` looks where the original does.
    #[arg(skip)]
    pub legacy_key_file: Option<PathBuf>,
    /// With rules, what they do not allow is denied.
    #[arg(skip)]
    pub access: Option<AccessRules>,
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
            epoch: None,
            pub_age_max: config.pub_age_max,
            command_age_max: config.command_age_max,
        }
    }
}

fn octal(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8).map_err(|_| "expected octal digits, such as 0660")
}

fn group(text: &str) -> Result<u32, &'static str> {
    let named = uzers::get_group_by_name(text).map(|group| group.gid());
    named.or_else(|| text.parse().ok()).ok_or("there is no such group")
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| isize::try_from(size.as_u64()).ok());
    bytes.map(isize::unsigned_abs).ok_or("expected a size, such as 65536, 64KiB or 8MiB")
}

fn show(bytes: usize) -> String {
    format!("{}MiB", bytes >> 20)
}

fn microseconds(text: &str) -> Result<Duration, std::num::ParseIntError> {
    text.parse().map(Duration::from_micros)
}
