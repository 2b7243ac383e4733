//! The flags that every command shares.

use std::ffi::OsStr;

use fims_client::Options;
use fims_client::flags::Flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub struct Connection {
    #[command(flatten)]
    flags: Flags,
}

impl Connection {
    /// The same for another program: the environment variables that stand for the flags given.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &OsStr)> {
        self.flags.variables()
    }

    /// They do not reconnect.
    pub fn options(&self, command: &str) -> Options {
        self.flags.options(&format!("fims {command}")).reconnect(false)
    }
}
