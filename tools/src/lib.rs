//! What the tools share. This is not a public API.
#![forbid(unsafe_code)]

mod arguments;
mod body;
mod output;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

pub use arguments::Arguments;
pub use body::read_body;
use fims_client::Error;
pub use output::{describe, note, print};
use signal_hook::consts::{SIGINT, SIGTERM};

const COMMON_HELP: &str = "
  --key-file FILE         seal bodies with this key (default: FIMS_KEY_FILE)
  --legacy-key-file FILE  encrypt as the original does (default: FIMS_LEGACY_KEY_FILE, or the
                          original's key file if it exists)

FIMS_SOCKET names the broker's socket.
";

/// Whether the error cost one incoming message, and no more.
pub fn is_skipped_message(error: &Error) -> bool {
    matches!(error, Error::Malformed(_) | Error::BadSeal { .. } | Error::BadLegacyBody { .. })
}

/// Has SIGINT and SIGTERM end the process with the status 0, as site scripts expect. A shell starts
/// a job in the background with SIGINT ignored, which this overrides.
pub fn exit_on_signals() -> io::Result<()> {
    [SIGINT, SIGTERM].into_iter().try_for_each(|signal| {
        signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::new(true.into())).map(drop)
    })
}

/// Runs a tool whose one-letter `flags` each take a value. Any failure exits 1.
pub fn run(
    name: &'static str,
    flags: &str,
    help: &str,
    tool: impl FnOnce(&Arguments) -> anyhow::Result<()>,
) -> ExitCode {
    finish(name, || match Arguments::parse(std::env::args_os().skip(1), flags) {
        Ok(Some(arguments)) => tool(&arguments),
        Ok(None) => print([help, COMMON_HELP].concat().as_bytes()).map_err(Into::into),
        Err(error) => Err(anyhow::anyhow!("{error}\n{}", help.lines().next().unwrap_or_default())),
    })
}

/// Does a tool's work, with warnings and any failure going to standard error.
pub fn finish(name: &'static str, work: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    output::show_warnings(name);
    match work() {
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
