//! `fims wait`.

use std::time::{Duration, Instant};

use anyhow::Context;
use fims_client::Error;

use crate::Connection;

#[derive(clap::Args)]
pub struct Wait {
    /// Where a request would go
    #[arg(value_parser = uri)]
    uri: String,
    /// Fail after this long, counting the wait for the broker itself [default: no limit]
    #[arg(long, value_name = "TIME")]
    timeout: Option<humantime::Duration>,
}

impl Wait {
    pub fn run(&self, connection: &Connection) -> anyhow::Result<()> {
        let (timeout, started) = (self.timeout.map_or(Duration::MAX, Into::into), Instant::now());
        let options = connection.options("wait").lane(false).reconnect(true);
        let client = options.connect_timeout(timeout).connect()?;
        match client.wait_for_responder(&self.uri, timeout.saturating_sub(started.elapsed())) {
            Err(Error::TimedOut) => Err(Error::TimedOut)
                .with_context(|| format!("{} has no responder", self.uri.escape_debug())),
            outcome => Ok(outcome?),
        }
    }
}

/// With no time-out, a URI that nobody can serve would be waited for in silence.
fn uri(text: &str) -> Result<String, &'static str> {
    match text.len() {
        _ if text.contains('*') => Err("a request goes to one URI, and not to a pattern"),
        1..=fims_wire::FIELD_BYTES_MAX => Ok(text.into()),
        _ => Err("a URI has 1 to 255 bytes"),
    }
}
