//! Replies to the requests to one URI.

use std::process::ExitCode;

use fims_client::{Error, Incoming, Subscription};
use fims_tools::{Arguments, is_skipped_message, note};
use fims_wire::uri::segments;

const NAME: &str = "fims_echo";

const HELP: &str = "\
Usage: fims_echo -u URI [-b BODY]

Answers each message that has a replyto and is not a pub, until SIGINT or SIGTERM.

  -u URI   answer requests to exactly this URI
  -b BODY  answer with this instead of the request's own body
";

fn main() -> ExitCode {
    fims_tools::run(NAME, "ub", [HELP, "fims_echo -u /site/soc -b 87"], echo)
}

fn echo(arguments: &Arguments) -> anyhow::Result<()> {
    let uri = arguments.require('u', "URI")?;
    fims_tools::exit_on_signals()?;
    let mut client = arguments.connect(NAME)?;
    client.subscribe([Subscription::to(uri)])?;
    let reply = |request: Incoming<'_>| {
        if request.method == b"pub"
            || request.replyto.is_empty()
            || !segments(request.uri).eq(segments(uri))
        {
            return Ok(());
        }
        request.reply(arguments.get('b').unwrap_or(request.body))
    };
    loop {
        match client.receive(None).and_then(reply) {
            Ok(()) => {}
            Err(error)
                if is_skipped_message(&error) || matches!(error, Error::MessageTooLarge { .. }) =>
            {
                note(format_args!("{NAME}: a request went unanswered: {error}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
}
