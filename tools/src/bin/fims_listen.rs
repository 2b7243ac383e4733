//! Prints the messages under a URI, in the layout that site scripts parse.

use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anyhow::Context;
use fims_client::{Frame, Subscription};
use fims_tools::{Arguments, print, unless_skipped};

const NAME: &str = "fims_listen";

const HELP: &str = "\
Usage: fims_listen [-u URI] [-m METHOD] [-n COUNT]

Prints messages, until SIGINT or SIGTERM. It does not count as a responder.

  -u URI     listen to this URI and all below it (default /)
  -m METHOD  keep only the methods that begin with this (default: all)
  -n COUNT   exit after printing this many messages (default: no limit)
";

fn main() -> ExitCode {
    fims_tools::run(NAME, "umn", [HELP, "fims_listen -u /site -m set -n 1"], listen)
}

fn listen(arguments: &Arguments) -> anyhow::Result<()> {
    let method = arguments.get('m').unwrap_or_default();
    let count = arguments.get('n').map(|count| String::from_utf8_lossy(count).trim().parse());
    let mut messages_left: u64 =
        count.transpose().context("-n takes a whole number")?.unwrap_or(u64::MAX);
    let own_username = uzers::get_current_username()
        .map_or_else(|| uzers::get_current_uid().to_string().into_bytes(), OsStringExt::into_vec);

    fims_tools::exit_on_signals()?;
    let mut client = arguments.connect(NAME)?;
    client.subscribe([Subscription::to(arguments.get('u').unwrap_or(b"/")).passive()])?;
    while messages_left > 0 {
        let received = unless_skipped(NAME, client.receive(None))?;
        if let Some(frame) = received.filter(|frame| frame.method.starts_with(method)) {
            print(&describe(&frame, &own_username))?;
            messages_left -= 1;
        }
    }
    Ok(())
}

fn describe(frame: &Frame<'_>, own_username: &[u8]) -> Vec<u8> {
    fn or<'a>(field: &'a [u8], absent: &'a [u8]) -> &'a [u8] {
        if field.is_empty() { absent } else { field }
    }
    let now = jiff::ZonedDateTime::now().strftime("%Y-%m-%d %H:%M:%S.%6f").to_string();
    let lines: [(&str, &[u8], &str); 7] = [
        ("\nMethod:       ", frame.method, "\n"),
        ("Uri:          ", frame.uri, "\n"),
        ("ReplyTo:      ", or(frame.replyto, b"(null)"), "\n"),
        ("Process Name: ", frame.process_name, " \n"),
        ("Username:     ", or(frame.username, own_username), "\n"),
        ("Body:         ", or(frame.body, b"(null)"), " \n"),
        ("Timestamp:    ", now.as_bytes(), "\n"),
    ];
    lines
        .map(|(label, value, end)| [label.as_bytes(), value, end.as_bytes()])
        .as_flattened()
        .concat()
}
