//! What the classic tools share. This is not a public API.
#![forbid(unsafe_code)]

mod arguments;
mod output;

use std::io;
use std::process::ExitCode;

pub use arguments::Arguments;
pub use output::{note, print};

/// Runs a tool whose one-letter `flags` each take a value. Any failure exits 1.
pub fn run(
    name: &str,
    flags: &str,
    help: &str,
    tool: impl FnOnce(&Arguments) -> anyhow::Result<()>,
) -> ExitCode {
    let outcome = match Arguments::parse(std::env::args_os().skip(1), flags) {
        Ok(Some(arguments)) => tool(&arguments),
        Ok(None) => print(help.as_bytes()).map_err(Into::into),
        Err(error) => Err(anyhow::anyhow!("{error}\n{}", help.lines().next().unwrap_or_default())),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as with `fims_listen | head`.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            note(format_args!("{name}: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
