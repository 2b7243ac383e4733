//! The flags that every command shares.

use fims_client::Options;
use fims_client::flags::Flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub struct Connection {
    #[command(flatten)]
    flags: Flags,
}

impl Connection {
    /// They do not reconnect.
    pub fn options(&self, command: &str) -> Options {
        self.flags.options(&format!("fims {command}")).reconnect(false)
    }
}
