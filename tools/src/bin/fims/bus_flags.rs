//! The flags that every command shares.

use std::ffi::OsString;

use fims_client::Options;
use fims_client::flags::Flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub struct BusFlags {
    #[command(flatten)]
    pub flags: Flags,
}

impl BusFlags {
    /// The value of an environment variable, unless its flag overrides it.
    pub fn setting(&self, variable: &str) -> Option<OsString> {
        let flag = self.flags.variables().find(|(name, _)| *name == variable);
        flag.map(|(_, value)| value.into()).or_else(|| std::env::var_os(variable))
    }

    /// They do not reconnect.
    pub fn options(&self, command: &str) -> Options {
        self.flags.options(&format!("fims {command}")).reconnect(false)
    }
}
