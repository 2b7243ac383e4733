//! Answers the requests to one URI.

use std::process::ExitCode;

use fims_client::{Client, Error, Frame, Message, Subscription};
use fims_tools::{Arguments, note};
use fims_wire::uri::segments;

const NAME: &str = "fims_echo";

const HELP: &str = "\
Usage: fims_echo -u URI [-b BODY]

  -u URI   answer requests to exactly this URI
  -b BODY  answer with this instead of the request's own body

FIMS_SOCKET names the broker's socket.
";

fn main() -> ExitCode {
    fims_tools::run(NAME, "ub", HELP, echo)
}

fn echo(arguments: &Arguments) -> anyhow::Result<()> {
    let uri = arguments.require('u', "URI")?;
    let mut client = Client::connect(NAME)?;
    client.subscribe([Subscription::to(uri)])?;
    let sender = client.sender();
    let answer = |request: Frame<'_>| {
        if request.method == b"pub"
            || request.replyto.is_empty()
            || !segments(request.uri).eq(segments(uri))
        {
            return Ok(());
        }
        let body = arguments.get('b').unwrap_or(request.body);
        sender.send(&Message::new("set", request.replyto).body(body).username(request.username))
    };
    loop {
        match client.receive(None).and_then(answer) {
            Ok(()) => {}
            Err(error @ (Error::Malformed(_) | Error::MessageTooLarge { .. })) => {
                note(format_args!("{NAME}: a request went unanswered: {error}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
}
