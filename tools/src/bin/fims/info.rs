//! `fims info`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use fims_tools::{describe_body, note};
use serde::Serialize;

use crate::recording::{Entry, Recording};
use crate::source::Sink;
use crate::table::grouped;
use crate::time::{describe_step, local, rfc3339, shown};
use crate::traffic::Traffic;
use crate::{Output, print_json, print_lines};

/// Of more events than this, only the latest are listed.
const EVENTS_MAX: usize = 50;

/// How many names a line of the text has.
const NAMES_MAX: usize = 5;

#[derive(clap::Args)]
pub struct Info {
    /// Files, folders, or a dash for standard input
    #[arg(required = true)]
    recordings: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Summary {
    path: String,
    files: usize,
    bytes: u64,
    first: Option<Stamp>,
    last: Option<Stamp>,
    /// Without the steps of the clock.
    duration_ms: u64,
    messages: u64,
    body_bytes: u64,
    sealed_messages: u64,
    /// The messages of each.
    methods: BTreeMap<String, u64>,
    senders: BTreeMap<String, u64>,
    uris: BTreeMap<String, u64>,
    /// Those that are in none of these three, as the URIs are too many.
    unlisted_messages: u64,
    gaps: u64,
    clock_steps: u64,
    damaged: u64,
    events: Vec<Event>,
    unlisted_events: u64,
}

#[derive(Clone, Copy, Serialize)]
#[serde(into = "String")]
struct Stamp(SystemTime);

#[derive(Serialize)]
struct Event {
    /// Damage has that of what came before it, if anything did.
    time: Option<Stamp>,
    text: String,
}

impl From<Stamp> for String {
    fn from(stamp: Stamp) -> Self {
        rfc3339(stamp.0)
    }
}

impl Info {
    pub fn run(&self) -> Result<()> {
        let (mut summaries, mut faulty) = (Vec::new(), 0);
        for (place, path) in self.recordings.iter().enumerate() {
            let summary =
                Summary::of(path).inspect_err(|error| note(format_args!("fims: {error:#}")));
            faulty += u64::from(!summary.as_ref().is_ok_and(|summary| summary.damaged == 0));
            match summary {
                Ok(summary) if self.output.json => summaries.push(summary),
                Ok(summary) => {
                    print_lines((place > 0).then(String::new).into_iter().chain(summary.lines()))?
                }
                Err(_) => {}
            }
        }
        if self.output.json {
            print_json(&summaries)?;
        }
        ensure!(faulty == 0, "recordings that cannot be read whole: {faulty}");
        Ok(())
    }
}

impl Summary {
    fn of(path: &Path) -> Result<Self> {
        let (mut recording, mut traffic) = (Recording::open(path)?, Traffic::by_sender());
        let (mut summary, mut began) = (Self::default(), None);
        let mut has_stray_lines = false;
        while let Some(entry) = recording.next()? {
            let now = recording.now();
            let (count, text) = match entry {
                Entry::Message(message) => {
                    traffic.message(now, &message.frame(), None)?;
                    summary.messages += 1;
                    summary.body_bytes += message.body.len() as u64;
                    summary.sealed_messages += u64::from(fims_wire::seal::is_sealed(&message.body));
                    summary.first.get_or_insert(Stamp(now.time));
                    summary.last = Some(Stamp(now.time));
                    let duration = now.elapsed - *began.get_or_insert(now.elapsed);
                    summary.duration_ms = duration.as_millis() as u64;
                    continue;
                }
                Entry::Gap(notice) => (&mut summary.gaps, notice),
                Entry::Step(was) => (&mut summary.clock_steps, describe_step(was, now.time)),
                Entry::Damage(text) => {
                    (&mut summary.damaged, format!("{}: {text}", recording.place()))
                }
                Entry::Remark(text) => {
                    has_stray_lines = true;
                    (&mut 0, format!("{}: {text}", recording.place()))
                }
            };
            *count += 1;
            if summary.events.len() == EVENTS_MAX {
                summary.events.remove(0);
                summary.unlisted_events += 1;
            }
            let time = (now.time != SystemTime::UNIX_EPOCH).then_some(Stamp(now.time));
            summary.events.push(Event { time, text: describe_body(text.as_bytes()) });
        }
        ensure!(summary.messages > 0 || !has_stray_lines, "{} is no recording", path.display());
        for row in traffic.rows(recording.now(), 0) {
            *summary.methods.entry(row.method).or_default() += row.messages;
            *summary.senders.entry(row.sender).or_default() += row.messages;
            *summary.uris.entry(row.uri).or_default() += row.messages;
        }
        let (files, bytes) = (recording.file_count(), recording.bytes());
        let (path, bytes) = (path.display().to_string(), bytes.unwrap_or(recording.bytes_read()));
        Ok(Self { path, files, bytes, unlisted_messages: traffic.unlisted_messages, ..summary })
    }

    fn lines(&self) -> Vec<String> {
        let files =
            if self.files > 1 { format!(" in {} files", self.files) } else { String::new() };
        let mut lines = vec![format!("{}: {}{files}", self.path, ByteSize(self.bytes))];
        let mut add = |label: &str, text: String| lines.push(format!("  {label:10}{text}"));
        if let Some((Stamp(first), Stamp(last))) = self.first.zip(self.last) {
            let zoned = |time| format!("{} {}", shown(time, true), local(time).strftime("%:z"));
            let duration = humantime::format_duration(Duration::from_secs(self.duration_ms / 1000));
            add("From", zoned(first));
            add("To", format!("{}, after {duration}", zoned(last)));
        }
        let sealed = match self.sealed_messages {
            0 => String::new(),
            count => format!("; {} are sealed", grouped(count)),
        };
        let (messages, bodies) = (grouped(self.messages), ByteSize(self.body_bytes));
        add("Messages", format!("{messages}, with {bodies} of bodies{sealed}"));
        for (label, counts) in
            [("Methods", &self.methods), ("Senders", &self.senders), ("URIs", &self.uris)]
        {
            add(label, busiest(counts));
        }
        if self.unlisted_messages > 0 {
            add(
                "",
                format!(
                    "These leave out {} messages to further URIs.",
                    grouped(self.unlisted_messages)
                ),
            );
        }
        let Self { gaps, damaged, clock_steps, .. } = self;
        add(
            "Faults",
            format!("gaps: {gaps}; damaged: {damaged}; steps of the clock: {clock_steps}"),
        );
        if self.unlisted_events > 0 {
            add("", format!("({} earlier ones are not listed)", grouped(self.unlisted_events)));
        }
        for Event { time, text } in &self.events {
            add(
                "",
                time.map_or(text.clone(), |Stamp(time)| format!("{} {text}", shown(time, true))),
            );
        }
        lines
    }
}

fn busiest(counts: &BTreeMap<String, u64>) -> String {
    let mut sorted: Vec<_> = counts.iter().collect();
    sorted.sort_by_key(|&(_, count)| Reverse(count));
    let named =
        sorted.iter().take(NAMES_MAX).map(|(name, count)| format!("{name} ({})", grouped(**count)));
    let named = named.collect::<Vec<_>>().join(", ");
    match counts.len() {
        0 => "none".into(),
        1..=NAMES_MAX => named,
        all => format!("{named} and {} more", grouped((all - NAMES_MAX) as u64)),
    }
}
