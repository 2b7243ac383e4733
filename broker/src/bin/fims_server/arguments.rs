//! The command line. Every default is read from [`Config::default`].

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fims_broker::{Config, IoDriver, Loss, Placement};
use fims_os::text::name_invisible;
use fims_wire::legacy;
use tracing::level_filters::LevelFilter;

const EXAMPLES: &str = "\
Examples:
  fims_server --retain /components --backlog-bytes 32MiB --pub-age-max 1s
  fims_server --check --access-file /etc/fims/access.toml
  fims_server --upgrade --retain /components --drop age-limits";

/// A fims message broker on thread-per-core io_uring
///
/// Sizes are in bytes, or with a unit such as 64KiB or 8MiB. Times take a unit, such as 500ms or 5s.
#[derive(clap::Parser)]
#[command(name = "fims_server", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// Where to listen; PATH.lock is kept beside it
    #[arg(long, value_name = "PATH", env = fims_wire::SOCKET_VARIABLE, default_value_os_t = defaults().socket)]
    socket: PathBuf,

    /// The socket's permissions, in octal, which it has before anyone can connect
    #[arg(long, value_name = "MODE", value_parser = octal, default_value = format!("{:04o}", defaults().socket_mode))]
    socket_mode: u32,

    /// The socket's group, by name or number [default: the broker's own]
    #[arg(long, value_name = "GROUP", value_parser = group)]
    socket_group: Option<u32>,

    /// Worker threads; by default one for each CPU that may be used
    #[arg(long, value_name = "COUNT", default_value_t = defaults().workers)]
    workers: usize,

    /// Do not pin each worker to a CPU, as where a real-time task owns one
    #[arg(long)]
    no_pin: bool,

    /// Which worker reads a connection
    #[arg(long, value_enum, default_value_t = defaults().placement)]
    placement: Placement,

    /// How the bytes are moved; a named driver that cannot start is an error
    #[arg(long, value_name = "DRIVER", value_enum, default_value_t = defaults().io)]
    io: IoDriver,

    /// Spend this long looking for work before sleeping, which trades a core for latency
    #[arg(long, value_name = "MICROSECONDS", default_value_t = defaults().busy_poll.as_micros() as u64)]
    busy_poll: u64,

    /// The largest frame, header and strings included; a larger one is skipped. It is at least 1024, and net.core.wmem_max may allow less
    #[arg(long, value_name = "SIZE", value_parser = size, default_value_t = defaults().max_message_size)]
    max_message_size: usize,

    /// What may wait for one subscriber whose socket or lane is full, before its messages are shed
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = show(defaults().backlog_bytes))]
    backlog_bytes: usize,

    /// What may wait for all subscribers together; beyond it the largest backlogs are cut down to a common level
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = show(defaults().total_backlog_bytes))]
    total_backlog_bytes: usize,

    /// Shed a queued pub of this age if a newer one for its URI is queued [default: no limit]
    #[arg(long, value_name = "TIME")]
    pub_age_max: Option<humantime::Duration>,

    /// Shed any other queued message of this age, unless its sender is lossless [default: no limit]
    #[arg(long, value_name = "TIME")]
    command_age_max: Option<humantime::Duration>,

    /// Keep the newest pub of each URI under this prefix or pattern, for clients that ask; it may be repeated [default: none]
    #[arg(long, value_name = "PREFIX")]
    retain: Vec<String>,

    /// What those last values may take together; a further one is still routed, but not kept
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = show(defaults().retain_bytes))]
    retain_bytes: usize,

    /// Further connections are closed before their greeting
    #[arg(long, value_name = "COUNT", default_value_t = defaults().max_connections)]
    max_connections: usize,

    /// Further clients get no lane of shared memory, and stay on their sockets; a lane takes up to 4 MiB
    #[arg(long, value_name = "COUNT", default_value_t = defaults().max_lanes)]
    max_lanes: usize,

    /// Grant no lanes, whatever --max-lanes says
    #[arg(long)]
    no_lane: bool,

    /// A client that takes longer over its handshake is disconnected
    #[arg(long, value_name = "TIME", default_value_t = defaults().handshake_timeout.into())]
    handshake_timeout: humantime::Duration,

    /// How long a lossless sender is held back for a subscriber that reads nothing
    #[arg(long, value_name = "TIME", default_value_t = defaults().hold_timeout.into())]
    hold_timeout: humantime::Duration,

    /// The key file of a bus that uses the original's encryption, or nothing for none [default: the original's, if it exists]
    #[arg(long, value_name = "PATH", env = legacy::KEY_FILE_VARIABLE)]
    legacy_key_file: Option<OsString>,

    /// A TOML file of access rules, which SIGHUP reads again; what it does not allow is denied [default: none, and all is allowed]
    #[arg(long, value_name = "PATH")]
    pub access_file: Option<PathBuf>,

    /// Only check the flags, their files, the socket's place and the driver as a start would, and exit
    #[arg(long)]
    pub check: bool,

    /// Replace the broker that is running on the socket, keeping every connection; with none, just start
    #[arg(long)]
    pub takeover: bool,

    /// Start a broker in the background that takes over, and exit when it has; fail if none is running
    #[arg(long, conflicts_with = "takeover")]
    pub upgrade: bool,

    /// Let a takeover lose these, which commas separate; otherwise it refuses if it lacks flags of the running broker that they need
    #[arg(long, value_name = "WHAT", value_enum, value_delimiter = ',')]
    drop: Vec<Loss>,

    /// The private socket at which a broker is asked to hand over [default: the socket, with .takeover added]
    #[arg(long, value_name = "PATH", env = "FIMS_TAKEOVER_SOCKET")]
    pub takeover_socket: Option<PathBuf>,

    /// Given once more to each process that --upgrade starts
    #[arg(long, hide = true, requires = "upgrade", action = clap::ArgAction::Count)]
    pub in_background: u8,

    /// The least severe lines that go to standard error
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = levels())]
    pub log_level: LevelFilter,
}

impl Arguments {
    pub fn into_config(self) -> Config {
        let mut config = defaults();
        config.socket = self.socket;
        config.socket_mode = self.socket_mode;
        config.socket_group = self.socket_group;
        config.workers = self.workers;
        config.pin_workers = !self.no_pin;
        config.placement = self.placement;
        config.io = self.io;
        config.busy_poll = Duration::from_micros(self.busy_poll);
        config.max_message_size = self.max_message_size;
        config.backlog_bytes = self.backlog_bytes;
        config.total_backlog_bytes = self.total_backlog_bytes;
        config.pub_age_max = self.pub_age_max.map(Into::into);
        config.command_age_max = self.command_age_max.map(Into::into);
        config.retain = self.retain;
        config.retain_bytes = self.retain_bytes;
        config.may_drop = self.drop;
        config.max_connections = self.max_connections;
        config.max_lanes = if self.no_lane { 0 } else { self.max_lanes };
        config.handshake_timeout = self.handshake_timeout.into();
        config.hold_timeout = self.hold_timeout.into();
        config.legacy_key_file = fims_os::key_file::find_legacy(self.legacy_key_file);
        config
    }
}

/// Names the first in any argument, since a message that quotes it would seem to be wrong.
pub fn invisible_character() -> Option<String> {
    std::env::args_os().skip(1).find_map(|argument| {
        let argument = argument.to_string_lossy();
        Some(format!("the argument {argument:?} has {}", name_invisible(&argument)?))
    })
}

fn defaults() -> Config {
    Config::default()
}

fn levels() -> impl TypedValueParser<Value = LevelFilter> {
    PossibleValuesParser::new(["off", "error", "warn", "info", "debug", "trace"])
        .try_map(|name| name.parse::<LevelFilter>())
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
