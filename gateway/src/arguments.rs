//! The command line.

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;

use clap::Parser;
use clap::error::ContextKind;
use fims_client::flags::Flags;
use fims_client::{Features, Options};
use fims_os::text::name_invisible;
use log::LevelFilter;

const KEY_FILE_HELP: &str =
    "Open and seal bodies with this key on behalf of every peer [default: FIMS_KEY_FILE]";
const LEGACY_KEY_FILE_HELP: &str = "The same with the original's encryption [default: FIMS_LEGACY_KEY_FILE, or the original's file if it exists]";

const EXAMPLES: &str = "\
Examples:
  fims-gateway                        Watch the bus: open the link that it prints
  fims-gateway --writable /hmi --token-file /etc/fims/token
                                      Let peers with that token write under /hmi
  fims-gateway --bridge fleet.toml --check
                                      Find what would keep that bridge from starting";

/// Lets WebSocket peers and web pages take part in a fims bus, serves a monitor page, and joins the bus to others through NATS
#[derive(Parser)]
#[command(name = "fims-gateway", version, after_help = EXAMPLES)]
#[command(mut_arg("key_file", |flag| flag.help(KEY_FILE_HELP)))]
#[command(mut_arg("legacy_key_file", |flag| flag.help(LEGACY_KEY_FILE_HELP)))]
pub struct Arguments {
    /// Where to listen; any address but loopback needs --token-file
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8765")]
    pub listen: SocketAddr,

    /// Peers and /metrics need the token in this file: 16 to 512 ASCII characters that not every user can read [default: peers need a token that is made at each start, and /metrics needs none]
    #[arg(long, value_name = "PATH")]
    pub token_file: Option<PathBuf>,

    /// Write the link that holds the token to this file, for this user alone [default: it is printed or, if others could read that, written to $RUNTIME_DIRECTORY/link or a temporary file]
    #[arg(long, value_name = "PATH")]
    pub link_file: Option<PathBuf>,

    /// Admit pages from this origin too, such as `https://hmi.example`; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = origin)]
    pub allow_origin: Vec<String>,

    /// Let peers send anything to this URI and below, and answer requests to it; may be repeated [default: they only listen and get]
    #[arg(long, value_name = "PREFIX", value_parser = prefix)]
    pub writable: Vec<String>,

    /// Further peers are turned away, with the status 503
    #[arg(long, value_name = "COUNT", default_value = "64")]
    pub max_peers: NonZero<u16>,

    /// The messages a second that are taken from each peer, where each 16 KiB counts as one more; a faster peer has to wait
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    pub max_rate: NonZero<u32>,

    /// Join this bus to others through NATS, as this TOML file says
    #[arg(long, value_name = "PATH")]
    pub bridge: Option<PathBuf>,

    /// Only check the flags and the files that a start would read, and exit; it connects to nothing
    #[arg(long)]
    pub check: bool,

    #[command(flatten)]
    pub bus: Flags,

    /// What is logged to standard error: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = level)]
    pub log_level: LevelFilter,
}

impl Arguments {
    /// Exits on a mistake. A character that cannot be seen in the quoted value is named.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let quoted = [ContextKind::InvalidValue, ContextKind::InvalidArg];
            let mut quoted = quoted.into_iter().filter_map(|kind| error.get(kind));
            if let Some(name) = quoted.find_map(|text| name_invisible(&text.to_string())) {
                let tip = vec![format!("it holds {name}").into()];
                error.insert(ContextKind::Suggested, clap::error::ContextValue::StyledStrs(tip));
            }
            error.exit()
        })
    }

    pub fn bus_options(&self, process_name: &str) -> Options {
        self.bus.options(process_name).features(Features::BATCH)
    }
}

/// As a browser writes it.
fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
    let (scheme, host) = text.split_once("://").unwrap_or_default();
    let usual_port = match scheme {
        _ if host.is_empty() || host.contains(['/', '*']) => None,
        _ if !host.bytes().all(|byte| byte.is_ascii_graphic()) => {
            return Err(
                "a browser writes a host in ASCII with no spaces, and other letters as xn--",
            );
        }
        "http" => Some(":80"),
        "https" => Some(":443"),
        _ => None,
    };
    let usual_port =
        usual_port.ok_or("expected a scheme and a host, such as https://hmi.example:8443")?;
    Ok(text.strip_suffix(usual_port).unwrap_or(&text).to_owned())
}

/// An unset variable in a script must not open the whole bus.
fn prefix(text: &str) -> Result<String, &'static str> {
    let is_sound = text.starts_with('/') && name_invisible(text).is_none();
    is_sound.then(|| text.to_owned()).ok_or("expected a URI that begins with /")
}

fn level(text: &str) -> Result<LevelFilter, &'static str> {
    text.parse().map_err(|_| "there is no such level")
}
