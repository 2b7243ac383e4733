//! `fims replay`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use fims_client::{Batch, Client, Error, Features, Frame, Message};
use fims_tools::{describe, note};
use indicatif::{ProgressBar, ProgressStyle};

use crate::BusFlags;
use crate::pace::{Pace, await_routing};
use crate::recording::{Entry, Recording, json_lines};
use crate::selection::Filter;
use crate::time::describe_step;
use crate::unseal::Unsealer;

/// For each answer of the broker's.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// The broker's notices are read this often, before they can pile up there.
const MESSAGES_PER_LOOK: u64 = 256;

/// A wait of this length is announced.
const LONG_WAIT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Replay {
    /// A file, a folder, or a dash for standard input
    recording: PathBuf,
    #[command(flatten)]
    filter: Filter,
    /// How many times faster than it was recorded, or max
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = speed)]
    speed: f64,
    /// Also send the commands (any method but pub), replies among them, and keep every replyto
    #[arg(long)]
    commands: bool,
    /// Print what would be sent and when, at once and without a broker
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, convert instead: print every message and gap, as the lines of a recording
    #[arg(long, requires = "dry_run")]
    json: bool,
}

enum Target {
    Bus { client: Box<Client>, batch: Batch, pace: Pace, denied: u64 },
    Text(BufWriter<io::Stdout>),
    Json(BufWriter<io::Stdout>),
}

impl Replay {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let filter = &self.filter;
        let mut recording = Recording::open(&self.recording)?.between(filter.from, filter.to)?;
        let bytes = recording.bytes();
        let template = if bytes.is_some() {
            "{wide_bar} {bytes} of {total_bytes}"
        } else {
            "{spinner} {bytes}"
        };
        let progress = if self.dry_run { ProgressBar::hidden() } else { ProgressBar::no_length() };
        progress.set_style(ProgressStyle::with_template(template)?);
        bytes.inspect(|&bytes| progress.set_length(bytes));
        let mut target = self.target(bus)?;

        let mut unsealer = Unsealer::new(bus);
        // Commands are left out on purpose, which is no failure.
        let [mut sent, mut commands, mut unusable, mut gaps] = [0u64; 4];
        // When the first and the last message that was sent had been recorded.
        let (mut first, mut last) = (Duration::ZERO, Duration::ZERO);
        while let Some(entry) = recording.next()? {
            progress.set_position(recording.bytes_read());
            let now = recording.now();
            let report = |what: &str| {
                progress.suspend(|| note(format_args!("fims: {}: {what}", recording.place())))
            };
            let mut message = match entry {
                Entry::Message(message) if filter.matches(&message.frame()) => message,
                Entry::Message(_) => continue,
                Entry::Remark(remark) => {
                    report(&remark);
                    continue;
                }
                Entry::Step(was) => {
                    report(&describe_step(was, now.time));
                    continue;
                }
                Entry::Damage(text) => {
                    unusable += 1;
                    report(&text);
                    continue;
                }
                Entry::Gap(notice) => {
                    gaps += 1;
                    report(&format!("while it was recorded: {}", notice.escape_debug()));
                    if let Target::Json(output) = &mut target {
                        json_lines::write_notice(output, now.time, &notice)?;
                    }
                    continue;
                }
            };
            let mut skip = |why: String| {
                unusable += 1;
                report(&format!("a message was skipped: {why}"));
            };
            if !self.json {
                if !self.commands && is_command(&message.frame()) {
                    commands += 1;
                    continue;
                }
                // An answer to a pub would be a `set` to its old replyto.
                let drops_replyto = !self.commands && !message.replyto.is_empty();
                let must_open = drops_replyto || is_command(&message.frame());
                if let Err(why) = unsealer.open(&mut message, must_open) {
                    skip(format!("{why:#}"));
                    continue;
                }
                if drops_replyto {
                    message.replyto.clear();
                }
            }
            if sent == 0 {
                (first, last) = (now.elapsed, now.elapsed);
            }
            let gap = now.elapsed - std::mem::replace(&mut last, now.elapsed);
            if !self.dry_run && gap.as_secs_f64() / self.speed >= LONG_WAIT.as_secs_f64() {
                let gap = humantime::format_duration(Duration::from_secs(gap.as_secs()));
                report(&format!("the recording is silent for {gap} before this"));
            }
            let due = Duration::try_from_secs_f64((last - first).as_secs_f64() / self.speed);
            match target.take(due.unwrap_or(Duration::MAX), now.time, &message.frame())? {
                Err(why) => skip(why.to_string()),
                Ok(()) => sent += 1,
            }
            let may_wait_for_input = bytes.is_none() && self.speed.is_finite();
            if may_wait_for_input || sent.is_multiple_of(MESSAGES_PER_LOOK) {
                target.catch_up()?;
            }
        }
        progress.finish_and_clear();
        let denied = target.finish()?;
        if commands > 0 {
            note(format_args!("fims: commands skipped: {commands}; --commands sends them too"));
        }
        ensure!(
            unusable + denied == 0,
            "messages taken: {sent}; of those denied: {denied}; messages or blocks skipped: {unusable}"
        );
        ensure!(gaps == 0, "the recorder had missed messages");
        let kind = if commands > 0 { "pub" } else { "message" };
        ensure!(sent > 0, "there is no {kind} in {} to send", self.recording.display());
        Ok(())
    }

    fn target(&self, bus: &BusFlags) -> anyhow::Result<Target> {
        let mut output = BufWriter::new(io::stdout());
        if self.json {
            json_lines::write_header(&mut output)?;
            return Ok(Target::Json(output));
        }
        if self.dry_run {
            return Ok(Target::Text(output));
        }
        let options = bus.options("replay").features(Features::BATCH | Features::LOSSLESS);
        let options = options.without_features(Features::NO_RESPONDERS);
        let client = Box::new(options.answer_timeout(ANSWER_TIMEOUT).connect()?);
        Ok(Target::Bus { batch: client.batch(), client, pace: Pace::default(), denied: 0 })
    }
}

impl Target {
    /// The inner error costs this message alone.
    fn take(
        &mut self,
        due: Duration,
        time: SystemTime,
        frame: &Frame<'_>,
    ) -> anyhow::Result<Result<(), Error>> {
        let &Frame { method, uri, replyto, process_name, username, body } = frame;
        let message = Message::new(method, uri)
            .replyto(replyto)
            .process_name(process_name)
            .username(username)
            .body(body);
        if let Err(error) = message.check() {
            return Ok(Err(error));
        }
        match self {
            Self::Json(output) => json_lines::write_message(output, time, frame, None)?,
            Self::Text(output) => {
                writeln!(output, "{:10.6} {}", due.as_secs_f64(), describe(frame, None))?
            }
            Self::Bus { client, batch, pace, .. } => {
                pace.await_turn(due, client, batch)?;
                match batch.send(&message) {
                    Err(error @ Error::MessageTooLarge { .. }) => return Ok(Err(error)),
                    outcome => outcome?,
                }
            }
        }
        Ok(Ok(()))
    }

    /// Sends what has been gathered, and reads the broker's notices.
    fn catch_up(&mut self) -> anyhow::Result<()> {
        match self {
            Self::Text(output) | Self::Json(output) => Ok(output.flush()?),
            Self::Bus { client, batch, denied, .. } => {
                batch.flush()?;
                loop {
                    match client.receive(Some(Duration::ZERO)) {
                        Err(Error::Denied { .. }) => *denied += 1,
                        Err(Error::MoreDenied { count }) => *denied += count,
                        Ok(_) | Err(Error::TimedOut) => return Ok(()),
                        Err(error) => return Err(error.into()),
                    }
                }
            }
        }
    }

    /// Gives the number of messages that the broker denied.
    fn finish(mut self) -> anyhow::Result<u64> {
        self.catch_up()?;
        if let Self::Bus { client, .. } = &self {
            await_routing(client)?;
            self.catch_up()?;
        }
        Ok(if let Self::Bus { denied, .. } = self { denied } else { 0 })
    }
}

/// A message with no method is damaged, and is reported as that.
fn is_command(frame: &Frame<'_>) -> bool {
    !matches!(frame.method, b"pub" | b"")
}

fn speed(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('x').parse() {
        Ok(factor) if factor > 0.0 => Ok(factor),
        _ if text.eq_ignore_ascii_case("max") => Ok(f64::INFINITY),
        _ => Err("expected a number above 0, such as 0.5 or 10, or max"),
    }
}
