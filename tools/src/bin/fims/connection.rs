//! The flags that every command shares.

use std::ffi::OsString;
use std::path::PathBuf;

use fims_client::Options;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub struct Connection {
    /// The broker's socket [default: FIMS_SOCKET, or where the original listens]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Seal and open bodies with this key [default: FIMS_KEY_FILE]
    #[arg(long, global = true, value_name = "PATH")]
    key_file: Option<OsString>,
    /// Encrypt as the original does [default: FIMS_LEGACY_KEY_FILE, or the original's file if it exists]
    #[arg(long, global = true, value_name = "PATH")]
    legacy_key_file: Option<OsString>,
}

impl Connection {
    /// They do not reconnect.
    pub fn options(&self, command: &str) -> Options {
        let mut options = Options::new(format!("fims {command}")).reconnect(false);
        if let Some(path) = &self.socket {
            options = options.socket(path);
        }
        if let Some(path) = &self.key_file {
            options = options.key_file(path);
        }
        if let Some(path) = &self.legacy_key_file {
            options = options.legacy_key_file(path);
        }
        options
    }
}
