//! `fims send` and `fims request`.

use std::ffi::OsString;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use fims_client::{Error, Features, Message, OwnedFrame};
use fims_tools::{is_skipped_message, note, print, read_body};

use crate::recording::json_lines;
use crate::{Connection, Output};

#[derive(clap::Args)]
pub struct Outgoing {
    /// Usually pub, set, get, post or del
    method: OsString,
    /// Where to send
    uri: OsString,
    /// The body; a dash takes it from standard input
    #[arg(allow_negative_numbers = true)]
    body: Option<OsString>,
    /// Take the body from this file
    #[arg(long, short, value_name = "PATH", conflicts_with = "body")]
    file: Option<PathBuf>,
    /// Send under this username
    #[arg(long, short = 'n', value_name = "NAME")]
    username: Option<OsString>,
}

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    message: Outgoing,
    /// How long to wait for the reply
    #[arg(long, value_name = "TIME", default_value = "5s")]
    timeout: humantime::Duration,
    /// Print every reply that comes before the time-out
    #[arg(long)]
    all: bool,
    /// With --all, stop after this many replies
    #[arg(long, requires = "all")]
    count: Option<NonZero<usize>>,
    #[command(flatten)]
    output: Output,
}

impl Outgoing {
    pub fn send(&self, connection: &Connection) -> anyhow::Result<()> {
        let body = self.body()?;
        let mut client = connection.options("send").lane(false).connect()?;
        client.send(&self.message().body(&body))?;
        if client.features().contains(Features::FLUSH) {
            client.flush()?;
        }
        match client.receive(Some(Duration::ZERO)) {
            Err(denial @ Error::Denied { .. }) => Err(denial.into()),
            _ => Ok(()),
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
    pub fn run(&self, connection: &Connection) -> anyhow::Result<()> {
        let body = self.message.body()?;
        let client = connection.options("request").lane(false).connect()?;
        let request = self.message.message().body(&body);
        if !self.all {
            return self.print(&client.request(&request, *self.timeout).context("no reply")?);
        }
        let (count, mut printed) = (self.count.map(NonZero::get), 0);
        for reply in client.request_all(&request, *self.timeout, count)? {
            match reply {
                Ok(reply) => self.print(&reply).map(|()| printed += 1)?,
                Err(error) if is_skipped_message(&error) => note(format_args!("fims: {error}")),
                Err(error) if printed == 0 => return Err(error).context("no reply"),
                Err(error) => return Err(error.into()),
            }
        }
        ensure!(printed > 0, "no reply: {}", Error::TimedOut);
        if let Some(count) = count.filter(|&count| printed < count) {
            note(format_args!("fims: only {printed} of {count} replies came in time"));
        }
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
