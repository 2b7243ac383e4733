//! `fims wait`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::builder::TypedValueParser;
use fims_client::Error;

use crate::{BusFlags, parsers};

#[derive(clap::Args)]
pub struct Wait {
    /// Where a request would go
    #[arg(value_parser = parsers::uri().try_map(refuse_pattern))]
    uri: OsString,
    /// Fail after this long, such as 30s, counting the wait for the broker itself [default: no limit]
    #[arg(long, value_name = "TIME")]
    timeout: Option<humantime::Duration>,
}

impl Wait {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let (timeout, started) = (self.timeout.map_or(Duration::MAX, Into::into), Instant::now());
        let options = bus.options("wait").lane(false).reconnect(true);
        let client = options.connect_timeout(timeout).connect()?;
        let left = timeout.saturating_sub(started.elapsed());
        match client.wait_for_responder(self.uri.as_bytes(), left) {
            Err(Error::TimedOut) => Err(Error::TimedOut)
                .with_context(|| format!("{} has no responder", self.uri.display())),
            outcome => Ok(outcome?),
        }
    }
}

/// With no time-out, a URI that nobody can serve would be waited for in silence.
fn refuse_pattern(uri: OsString) -> Result<OsString, &'static str> {
    match uri.as_bytes().contains(&b'*') {
        true => Err("a request goes to one URI, and not to a pattern"),
        false => Ok(uri),
    }
}
