//! The command line. Most of its flags are the fields of [`Config`].

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use fims_broker::Config;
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
    #[command(flatten)]
    config: Config,

    /// Grant no lanes, whatever --max-lanes says
    #[arg(long)]
    no_lane: bool,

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
        let mut config = self.config;
        if self.no_lane {
            config.max_lanes = 0;
        }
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

fn levels() -> impl TypedValueParser<Value = LevelFilter> {
    PossibleValuesParser::new(["off", "error", "warn", "info", "debug", "trace"])
        .try_map(|name| name.parse::<LevelFilter>())
}
