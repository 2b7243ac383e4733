//! The flags that every command shares.

use std::ffi::{OsStr, OsString};

use fims_client::Options;
use fims_client::flags::Flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub struct BusFlags {
    #[command(flatten)]
    flags: Flags,
}

impl BusFlags {
    /// The same for another program: the environment variables that stand for the flags given.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &OsStr)> {
        self.flags.variables()
    }

    /// The value of such a variable, unless its flag overrides it.
    pub fn setting(&self, variable: &str) -> Option<OsString> {
        let flag = self.variables().find(|(name, _)| *name == variable);
        flag.map(|(_, value)| value.into()).or_else(|| std::env::var_os(variable))
    }

    /// They do not reconnect.
    pub fn options(&self, command: &str) -> Options {
        self.flags.options(&format!("fims {command}")).reconnect(false)
    }
}
