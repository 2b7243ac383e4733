//! Sends one message, and prints the reply if one is asked for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use fims_client::{Error, Features, Message, Subscription};
use fims_tools::{Arguments, note, print, read_body, unless_skipped};

const NAME: &str = "fims_send";

const HELP: &str = "\
Usage: fims_send -m METHOD -u URI [-r REPLYTO] [-n USERNAME] [-f FILE] [BODY]

Sends one message. It exits with 0 also if nobody hears it, or no reply comes.

  -m METHOD    usually pub, set, get, post or del
  -u URI       where to send
  -r REPLYTO   wait up to 5 s for a reply on this URI, and print its body
  -n USERNAME  send under this username
  -f FILE      take the body from this file instead of BODY
  --           what follows is BODY, also if it begins with a dash
";

const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    fims_tools::run(NAME, "murnf", [HELP, "fims_send -m get -u /site/soc -r /me"], send)
}

fn send(arguments: &Arguments) -> anyhow::Result<()> {
    let message = Message::new(arguments.require('m', "METHOD")?, arguments.require('u', "URI")?);
    let path = arguments.get('f').map(|path| Path::new(OsStr::from_bytes(path)));
    let from_file = path.map(|path| read_body(Some(path))).transpose()?;
    let message = message
        .body(from_file.as_deref().or(arguments.first_word()).unwrap_or_default())
        .username(arguments.get('n').unwrap_or_default());

    let Some(replyto) = arguments.get('r') else {
        return Ok(arguments.connect_briefly(NAME, Features::empty())?.send(&message)?);
    };
    let mut client = arguments.connect_briefly(NAME, Features::EXPIRY)?;
    client.subscribe([Subscription::to(replyto)])?;
    let deadline = Instant::now() + REPLY_TIMEOUT;
    client.send(&message.replyto(replyto).deadline(deadline))?;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        match unless_skipped(NAME, client.receive(Some(left))) {
            Ok(Some(reply)) => return Ok(print(&[reply.body, b"\n"].concat())?),
            Ok(None) => {}
            Err(Error::TimedOut) => break,
            Err(error) => return Err(error.into()),
        }
    }
    // Scripts depend on this being a success.
    note("Receive Timeout.");
    Ok(())
}
