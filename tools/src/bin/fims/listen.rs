//! `fims listen` and `fims record`.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use fims_client::{Client, Error, ExtendedSubscription, Features, Incoming};
use fims_tools::note;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::recording::json_lines;
use crate::{Connection, Output};

/// How soon an interruption is noticed on a quiet bus.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Selection {
    /// Hear these URIs and all below them; a segment * matches any one segment [default: /]
    uris: Vec<String>,
    /// Keep only these methods
    #[arg(long, short, value_name = "METHOD", value_delimiter = ',')]
    method: Vec<String>,
    /// Stop after this many messages
    #[arg(long, short = 'n')]
    count: Option<NonZero<u64>>,
    /// Stop after this long
    #[arg(long, value_name = "TIME")]
    duration: Option<humantime::Duration>,
}

#[derive(clap::Args)]
pub struct Listen {
    #[command(flatten)]
    selection: Selection,
    /// Begin with the last values that the broker keeps
    #[arg(long)]
    last: bool,
    /// Join this queue group, of whose members only one gets each message
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Do not count as a responder, which is the default with no URI and no group
    #[arg(long, conflicts_with = "group")]
    passive: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Record {
    /// The recording; a dash is standard output
    file: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

type Heard<'a> = Result<&'a Incoming<'a>, &'a Error>;

impl Listen {
    pub fn run(&self, connection: &Connection) -> anyhow::Result<()> {
        let mut options = ExtendedSubscription::from("/");
        (options.wants_last_values, options.group) =
            (self.last, self.group.as_deref().map(str::as_bytes));
        options.is_passive = self.passive || self.selection.uris.is_empty() && self.group.is_none();
        let client = self.selection.subscribe(connection, "listen", options)?;
        self.selection.follow(client, io::stdout().lock(), |output, heard| match heard {
            Ok(message) => self.output.write_message(output, message, message.last_value_age()),
            Err(notice) => {
                output.flush()?;
                note(format_args!("fims: {notice}"));
                Ok(())
            }
        })
    }
}

impl Record {
    pub fn run(&self, connection: &Connection) -> anyhow::Result<()> {
        let options = ExtendedSubscription::from("/").passive();
        let client = self.selection.subscribe(connection, "record", options)?;
        let mut file: Box<dyn Write> = match self.file.to_str() {
            Some("-") => Box::new(io::stdout().lock()),
            // It contains bodies as this client's key has opened them.
            _ => Box::new(
                OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .create_new(!self.force)
                    .mode(0o600)
                    .open(&self.file)
                    .with_context(|| format!("cannot create {}", self.file.display()))?,
            ),
        };
        json_lines::write_header(&mut file)?;
        let style = ProgressStyle::with_template(
            "{spinner} {human_pos} messages in {elapsed}; Ctrl-C stops",
        )?;
        let progress = ProgressBar::new_spinner().with_style(style);
        progress.enable_steady_tick(LOOK_INTERVAL);
        let outcome = self.selection.follow(client, file, |output, heard| match heard {
            Ok(frame) => json_lines::write_message(output, SystemTime::now(), frame, None)
                .map(|()| progress.inc(1)),
            Err(notice) => {
                progress.suspend(|| note(format_args!("fims: {notice}")));
                json_lines::write_notice(output, SystemTime::now(), &notice.to_string())
            }
        });
        progress.finish_and_clear();
        note(format_args!("fims: messages recorded: {}", progress.position()));
        outcome
    }
}

impl Selection {
    /// Each URI is subscribed to as `usual` is, and that itself if none is given.
    fn subscribe(
        &self,
        connection: &Connection,
        command: &str,
        usual: ExtendedSubscription<'_>,
    ) -> anyhow::Result<Client> {
        let client =
            connection.options(command).features(Features::BATCH).reconnect(true).connect()?;
        let mut list = vec![usual; self.uris.len().max(1)];
        list.iter_mut().zip(&self.uris).for_each(|(entry, uri)| entry.uri = uri.as_bytes());
        client.subscribe(list)?;
        Ok(client)
    }

    /// Writes out whenever the bus is quiet, and at the end.
    fn follow<W: Write>(
        &self,
        mut client: Client,
        output: W,
        mut write: impl FnMut(&mut BufWriter<W>, Heard<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // A second signal ends it even if the output is blocked.
            signal_hook::flag::register_conditional_default(signal, is_interrupted.clone())?;
            signal_hook::flag::register(signal, is_interrupted.clone())?;
        }
        let (mut output, started) = (BufWriter::with_capacity(64 << 10, output), Instant::now());
        let mut messages_left = self.count.map_or(u64::MAX, NonZero::get);
        let is_kept = |method: &[u8]| {
            self.method.is_empty() || self.method.iter().any(|kept| kept.as_bytes() == method)
        };
        while messages_left > 0
            && !is_interrupted.load(Ordering::Relaxed)
            && self.duration.is_none_or(|duration| started.elapsed() < *duration)
        {
            let wait = if output.buffer().is_empty() { LOOK_INTERVAL } else { Duration::ZERO };
            match client.receive(Some(wait)) {
                Ok(frame) if is_kept(frame.method) => {
                    write(&mut output, Ok(&frame))?;
                    messages_left -= 1;
                }
                Ok(_) | Err(Error::TimedOut) => output.flush()?,
                Err(notice) => write(&mut output, Err(&notice))?,
            }
        }
        Ok(output.flush()?)
    }
}
