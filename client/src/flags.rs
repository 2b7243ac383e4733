//! The flags by which a program is told of the socket and the keys, as the `fims` tools are.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use fims_wire::{SOCKET_VARIABLE, legacy, seal};

use crate::options::Options;

/// Flatten it into your own arguments. A key file that is named as empty means none.
#[derive(clap::Args, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct Flags {
    /// The broker's socket [default: FIMS_SOCKET, or /tmp/FlexGen_FIMS_Server.socket]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Seal and open bodies with this key; an empty path means none [default: FIMS_KEY_FILE]
    #[arg(long, global = true, value_name = "PATH")]
    pub key_file: Option<OsString>,
    /// Encrypt as the original does; an empty path means none [default: FIMS_LEGACY_KEY_FILE, or the original's file if it exists]
    #[arg(long, global = true, value_name = "PATH")]
    pub legacy_key_file: Option<OsString>,
}

impl Flags {
    /// The default options, but for what the flags name.
    pub fn options(&self, process_name: &str) -> Options {
        let mut options = Options::new(process_name);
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

    /// The environment variables that stand for the flags which are given.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &OsStr)> {
        let values = [
            (SOCKET_VARIABLE, self.socket.as_deref().map(Path::as_os_str)),
            (seal::KEY_FILE_VARIABLE, self.key_file.as_deref()),
            (legacy::KEY_FILE_VARIABLE, self.legacy_key_file.as_deref()),
        ];
        values.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// Where those options connect to.
    pub fn socket(&self) -> PathBuf {
        self.options("").socket
    }
}
