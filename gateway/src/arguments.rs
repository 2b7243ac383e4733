//! The command line.

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;

use fims_client::flags::Flags;
use fims_client::{Features, Options};
use log::LevelFilter;

const KEY_FILE_HELP: &str =
    "Open and seal bodies with this key on behalf of every peer [default: FIMS_KEY_FILE]";
const LEGACY_KEY_FILE_HELP: &str = "The same with the original's encryption [default: FIMS_LEGACY_KEY_FILE, or the original's file if it exists]";

/// Lets WebSocket peers and web pages take part in a fims bus, serves a monitor page, and joins the bus to others through NATS
#[derive(clap::Parser)]
#[command(name = "fims-gateway", version)]
#[command(mut_arg("key_file", |flag| flag.help(KEY_FILE_HELP)))]
#[command(mut_arg("legacy_key_file", |flag| flag.help(LEGACY_KEY_FILE_HELP)))]
pub struct Arguments {
    /// Where to listen; any address but loopback needs --token-file
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8765")]
    pub listen: SocketAddr,

    /// Admit only peers that show the token in this file
    #[arg(long, value_name = "PATH")]
    pub token_file: Option<PathBuf>,

    /// Admit pages from this origin too, such as `https://hmi.example`; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = origin)]
    pub allow_origin: Vec<String>,

    /// Let peers send anything to this URI and below, and answer requests to it; may be repeated
    #[arg(long, value_name = "PREFIX", value_parser = prefix)]
    pub writable: Vec<String>,

    /// Further peers are turned away
    #[arg(long, value_name = "COUNT", default_value = "64")]
    pub max_peers: NonZero<u16>,

    /// The messages a second that are taken from each peer; a faster one has to wait
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    pub max_rate: NonZero<u32>,

    /// Join this bus to others through NATS, as this TOML file says
    #[arg(long, value_name = "PATH")]
    pub bridge: Option<PathBuf>,

    /// Only check the bridge's file, and exit
    #[arg(long, requires = "bridge")]
    pub check: bool,

    #[command(flatten)]
    pub bus: Flags,

    /// off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = level)]
    pub log_level: LevelFilter,
}

impl Arguments {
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
    text.starts_with('/').then(|| text.to_owned()).ok_or("expected a URI that begins with /")
}

fn level(text: &str) -> Result<LevelFilter, &'static str> {
    text.parse().map_err(|_| "there is no such level")
}
