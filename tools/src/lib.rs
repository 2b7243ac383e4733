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
use fims_os::text::name_invisible;
pub use output::{describe, describe_body, note, print};
use signal_hook::consts::{SIGINT, SIGTERM};

const KEY_HELP: &str = "
  --key-file FILE         seal and open bodies with this key, in place of FIMS_KEY_FILE
  --legacy-key-file FILE  the same for the original's encryption and FIMS_LEGACY_KEY_FILE
  -h, --help              print this
";

const ENVIRONMENT_HELP: &str = "
Environment:
  FIMS_SOCKET           the broker's socket, by default /tmp/FlexGen_FIMS_Server.socket
  FIMS_KEY_FILE         the key that seals bodies; an empty path means none
  FIMS_LEGACY_KEY_FILE  the key for the original's encryption, by default the original's key
                        file if that exists; an empty path means none
  FIMS_LANE             if this is off, messages go through the socket and not shared memory
";

/// The end of a program's help.
pub fn help_footer(examples: &[&str]) -> String {
    format!("{ENVIRONMENT_HELP}\nExamples:\n  {}\n", examples.join("\n  "))
}

/// Whether the error cost incoming messages, and receiving can go on.
pub fn is_skipped_message(error: &Error) -> bool {
    matches!(
        error,
        Error::Gap { .. }
            | Error::Expired { .. }
            | Error::Revoked { .. }
            | Error::Malformed(_)
            | Error::BadSeal { .. }
            | Error::BadLegacyBody { .. }
    )
}

/// Gives `None` for such an error, after a note of it.
pub fn unless_skipped<T>(program: &str, received: Result<T, Error>) -> Result<Option<T>, Error> {
    match received {
        Err(error) if is_skipped_message(&error) => {
            note(format_args!("{program}: {error}"));
            Ok(None)
        }
        received => received.map(Some),
    }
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
    [help, example]: [&str; 2],
    tool: impl FnOnce(&Arguments) -> anyhow::Result<()>,
) -> ExitCode {
    finish(name, || match Arguments::parse(std::env::args_os().skip(1), flags) {
        Ok(Some(arguments)) => tool(&arguments),
        Ok(None) => Ok(print([help, KEY_HELP, &help_footer(&[example])].concat().as_bytes())?),
        Err(error) => Err(anyhow::anyhow!("{error}\n{}", help.lines().next().unwrap_or_default())),
    })
}

/// Does a tool's work, with warnings and any failure going to standard error.
pub fn finish(name: &'static str, work: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    env_logger::Builder::new()
        .filter_level(log::LevelFilter::Warn)
        .format(move |_, record| {
            note(format_args!("{name}: warning: {}", record.args()));
            Ok(())
        })
        .init();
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
            note_invisible_arguments(name);
            ExitCode::FAILURE
        }
    }
}

/// After a failure, names what a pasted command line may hide.
pub fn note_invisible_arguments(program: &str) {
    for (place, word) in std::env::args_os().enumerate().skip(1) {
        if let Some(character) = name_invisible(&word.to_string_lossy()) {
            note(format_args!("{program}: argument {place} has {character}"));
        }
    }
}
