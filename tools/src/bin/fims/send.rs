//! `fims send` and `fims request`.

use std::ffi::OsString;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use fims_client::{Error, Features, Message, OwnedFrame};
use fims_tools::{note, print, read_body, unless_skipped};

use crate::recording::json_lines;
use crate::{BusFlags, Output, parsers};

#[derive(clap::Args)]
pub struct Outgoing {
    /// Usually pub, set, get, post or del
    #[arg(value_parser = parsers::method())]
    method: OsString,
    /// Where to send; it begins with /
    #[arg(value_parser = parsers::uri())]
    uri: OsString,
    /// The body; a dash takes it from standard input
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Take the body from this file
    #[arg(long, short, value_name = "PATH", conflicts_with = "body")]
    file: Option<PathBuf>,
    /// Send under this username [default: none]
    #[arg(long, value_name = "NAME")]
    username: Option<OsString>,
}

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    message: Outgoing,
    /// Fail if no reply has come after this long
    #[arg(long, value_name = "TIME", default_value = "5s")]
    timeout: humantime::Duration,
    /// Print every reply that comes before the time-out
    #[arg(long)]
    all: bool,
    /// With --all, stop after this many replies, and fail if fewer come
    #[arg(long, short = 'n', requires = "all")]
    count: Option<NonZero<usize>>,
    #[command(flatten)]
    output: Output,
}

impl Outgoing {
    pub fn send(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let body = self.body()?;
        let mut client = bus.options("send").lane(false).connect()?;
        // A responder may leave as soon as it has the command, as one that awaits a reply does. So
        // the broker is asked beforehand. A replyto would make it tell, but responders would see that.
        let uri = self.uri.as_bytes();
        let responder = if self.method == "pub" {
            Ok(())
        } else {
            client.wait_for_responder(uri, Duration::ZERO)
        };
        client.send(&self.message().body(&body))?;
        if client.features().contains(Features::FLUSH) {
            client.flush()?;
        }
        if let Err(denial @ Error::Denied { .. }) = client.receive(Some(Duration::ZERO)) {
            return Err(denial.into());
        }
        match responder {
            Err(Error::TimedOut) if client.wait_for_responder(uri, Duration::ZERO).is_ok() => {
                bail!("a responder came while the command was being sent, and may have missed it")
            }
            Err(Error::TimedOut) => bail!(Error::NoResponders { uri: uri.into(), replyto: vec![] }),
            Err(Error::NotGranted(_) | Error::Refused(_)) => {
                note("fims: it was sent, but this server does not tell whether anyone heard it");
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    fn message(&self) -> Message<'_> {
        let username = self.username.as_deref().unwrap_or_default();
        Message::new(self.method.as_bytes(), self.uri.as_bytes()).username(username.as_bytes())
    }

    fn body(&self) -> anyhow::Result<Vec<u8>> {
        match (&self.file, self.body.as_deref().unwrap_or_default().as_bytes()) {
            (Some(path), _) => read_body(Some(path)),
            (None, b"-") => read_body(None),
            (None, body) => Ok(body.to_vec()),
        }
    }
}

impl Request {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let body = self.message.body()?;
        let client = bus.options("request").lane(false).connect()?;
        let request = self.message.message().body(&body);
        if !self.all {
            return self.print(&client.request(&request, *self.timeout).context("no reply")?);
        }
        let (count, mut printed, mut is_whole) = (self.count.map(NonZero::get), 0, true);
        for reply in client.request_all(&request, *self.timeout, count)? {
            match unless_skipped("fims", reply) {
                Ok(Some(reply)) => self.print(&reply).map(|()| printed += 1)?,
                Ok(None) => is_whole = false,
                Err(error) if printed == 0 => return Err(error).context("no reply"),
                Err(error) => return Err(error.into()),
            }
        }
        ensure!(printed > 0, "no reply: {}", Error::TimedOut);
        let wanted = count.unwrap_or(printed);
        ensure!(printed == wanted, "only {printed} of {wanted} replies came in time");
        ensure!(is_whole, "some replies are missing");
        Ok(())
    }

    fn print(&self, reply: &OwnedFrame) -> anyhow::Result<()> {
        let mut text = Vec::new();
        if self.output.json {
            json_lines::write_message(&mut text, SystemTime::now(), &reply.frame(), None)?;
        } else {
            text = [reply.body(), b"\n"].concat();
        }
        Ok(print(&text)?)
    }
}
