//! `fims who`.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result};
use fims_client::Stats;
use fims_wire::stats::{ClientStats, SubscriptionKind};
use fims_wire::uri::{WILDCARD, is_reserved, matches, segments};
use serde::Serialize;

use crate::selection::Selection;
use crate::source::{LastValues, Source, Wishes};
use crate::table::table;
use crate::time::rounded;
use crate::traffic::{self, Row, Traffic};
use crate::{BusFlags, Output, print_json, print_lines, stats};

/// How long it watches for senders.
const USUAL_DURATION: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Who {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

/// A part is absent if it cannot be known.
#[derive(Default, Serialize)]
struct Report {
    subscribers: Option<Vec<Subscriber>>,
    /// The clients with more subscriptions than the broker lists.
    partly_listed: Vec<String>,
    senders: Option<Vec<Row>>,
    unlisted_messages: u64,
}

#[derive(Serialize)]
struct Subscriber {
    name: String,
    pid: u32,
    subscription: String,
    kind: &'static str,
    group: Option<String>,
    pub_only: bool,
    /// Whether it hears only some of what was asked about, as when it subscribes further down.
    hears_part: bool,
    lag_ms: u64,
}

impl Who {
    /// The access rules may allow either half alone, so a failure of one does not stop the other.
    pub fn run(mut self, bus: &BusFlags) -> Result<()> {
        if self.selection.is_endless() {
            self.selection.duration = Some(USUAL_DURATION.into());
        }
        let (mut report, mut listed) = (Report::default(), Ok(()));
        if self.selection.recording.is_none() {
            match stats::connect(bus, "who").and_then(|client| Ok(client.stats()?)) {
                Ok(stats) => self.list_subscribers(&stats, &mut report)?,
                Err(error) => listed = Err(error).context("cannot tell who hears it"),
            }
        } else if !self.output.json {
            print_lines(["A recording does not say who heard it.".into()])?;
        }
        let watched = self.list_senders(bus, &mut report);
        if self.output.json {
            print_json(&report)?;
        }
        watched.and(listed)
    }

    fn list_subscribers(&self, stats: &Stats, report: &mut Report) -> Result<()> {
        // The broker has escaped the subscriptions in the same way.
        let uris = self.selection.filter.uris.iter();
        let mut wanted: Vec<_> = uris.map(|uri| uri.as_bytes().escape_ascii().collect()).collect();
        wanted.resize(wanted.len().max(1), b"/".to_vec());
        let mut found: Vec<_> =
            stats.clients.iter().flat_map(|it| subscribers(it, &wanted)).collect();
        found.sort_by_key(|it| (it.hears_part, it.kind == "passive"));
        let cut = stats.clients.iter().filter(|client| client.subscriptions > client.uris.len());
        report.partly_listed = cut.map(|it| format!("{} (pid {})", it.name, it.pid)).collect();
        if !self.output.json {
            let heads = ["HEARD BY", "PID", "LAG", "KIND", "SUBSCRIPTION"];
            let lines = match found.is_empty() {
                true => vec!["Nobody hears it.".into()],
                false => table(heads, 1..3, found.iter().map(Subscriber::cells)),
            };
            let doubt = |name| format!("{name} has further subscriptions, which are not listed.");
            print_lines(lines.into_iter().chain(report.partly_listed.iter().map(doubt)))?;
        }
        report.subscribers = Some(found);
        Ok(())
    }

    fn list_senders(&self, bus: &BusFlags, report: &mut Report) -> Result<()> {
        let wishes = Wishes { last_values: LastValues::IfGranted, ..Wishes::default() };
        let mut source = Source::open(&self.selection, bus, "who", wishes)
            .context("cannot tell who sends it")?;
        let mut traffic = Traffic::by_sender();
        let end = source.follow(&mut traffic)?;
        let rows: Vec<_> = traffic.rows(end, 0).collect();
        let span = rounded(end.elapsed);
        if self.output.json {
            (report.senders, report.unlisted_messages) = (Some(rows), traffic.unlisted_messages);
        } else if rows.is_empty() {
            print_lines([format!("\nNobody sent to it in {span}.")])?;
        } else {
            let title = [format!("\nSent to it in {span}:")];
            print_lines(title.into_iter().chain(traffic::lines(rows)).chain(traffic.overflow()))?;
        }
        source.check_gaps()
    }
}

fn subscribers(client: &ClientStats, wanted: &[Vec<u8>]) -> Vec<Subscriber> {
    let describe = |(place, subscription): (usize, &String)| {
        let uri = subscription.as_bytes();
        let overlaps = |wanted: &&Vec<u8>| {
            let mut pairs = segments(uri).zip(segments(wanted));
            is_reserved(uri) == is_reserved(wanted)
                && pairs.all(|(one, other)| one == other || one == WILDCARD || other == WILDCARD)
        };
        wanted.iter().find(overlaps)?;
        let kind = match client.kinds.get(place) {
            // An earlier broker does not say.
            None => "unknown",
            Some(SubscriptionKind { is_passive: true, .. }) => "passive",
            Some(SubscriptionKind { group: Some(_), .. }) => "group",
            Some(_) => "responder",
        };
        let SubscriptionKind { group, pub_only, .. } =
            client.kinds.get(place).cloned().unwrap_or_default();
        let hears_part = !wanted.iter().all(|wanted| matches(uri, wanted));
        let (name, pid, lag_ms) = (client.name.clone(), client.pid, client.lag_ms);
        let subscription = subscription.clone();
        Some(Subscriber { name, pid, subscription, kind, group, pub_only, hears_part, lag_ms })
    };
    client.uris.iter().enumerate().filter_map(describe).collect()
}

impl Subscriber {
    fn cells(&self) -> [String; 5] {
        let group = self.group.as_ref().map_or(String::new(), |name| format!(" {name}"));
        let methods = if self.pub_only { ", pubs only" } else { "" };
        let part = if self.hears_part { " (a part of it)" } else { "" };
        [
            self.name.clone(),
            self.pid.to_string(),
            rounded(Duration::from_millis(self.lag_ms)),
            format!("{}{group}{methods}", self.kind),
            format!("{}{part}", self.subscription),
        ]
    }
}
