//! `fims last`.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use anyhow::ensure;
use fims_client::{Features, Subscription};
use fims_tools::{describe, note, unless_skipped};

use crate::recording::json_lines;
use crate::time::shown;
use crate::{BusFlags, Output, parsers};

#[derive(clap::Args)]
pub struct Last {
    /// These URIs and all below them; a segment * matches any one segment
    #[arg(
        value_parser = parsers::uri(),
        default_value = "/",
        default_value_if("drop", "true", None),
        required_if_eq("drop", "true")
    )]
    uris: Vec<OsString>,
    /// Drop the values instead of printing them; this needs a URI
    #[arg(long, conflicts_with = "json")]
    drop: bool,
    #[command(flatten)]
    output: Output,
}

impl Last {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let client = bus.options("last").features(Features::BATCH).lane(false).connect()?;
        let uris = self.uris.iter().map(|uri| Subscription::to(uri.as_bytes()));
        if self.drop {
            let count = client.drop_last_values(uris)?;
            note(format_args!("fims: last values dropped: {count}"));
            return Ok(());
        }
        let mut output = crate::lines_output();
        let (mut printed, mut skipped) = (0u64, 0u64);
        for value in client.last_values(uris)? {
            let Some(value) = unless_skipped("fims", value)? else {
                skipped += 1;
                continue;
            };
            let (now, frame, age) = (SystemTime::now(), value.frame(), value.last_value_age());
            match self.output.json {
                true => json_lines::write_message(&mut output, now, &frame, age)?,
                false => writeln!(output, "{} {}", shown(now, false), describe(&frame, age))?,
            }
            printed += 1;
        }
        output.flush()?;
        ensure!(skipped == 0, "some last values are missing");
        if printed == 0 {
            note("fims: there is no last value there; the broker keeps those that --retain names");
        }
        Ok(())
    }
}
