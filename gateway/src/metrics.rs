//! The broker's counters, and the bridge's, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::time::Instant;

use fims_client::Stats;
use fims_wire::stats::{DISCONNECT_REASONS, Outbound};

use crate::bridge::Ledger;
use crate::session::Expired;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What must be remembered between two scrapes, so that no counter falls.
#[derive(Default)]
pub struct Metrics {
    /// By their labels.
    processes: BTreeMap<String, Process>,
}

/// Frames read, and deliveries written, shed, unread and expired.
type Counts = [u64; 5];

#[derive(Default)]
struct Process {
    /// With its connections that have closed.
    totals: Counts,
    /// Those that were open at the last scrape, by their ids.
    connections: BTreeMap<u64, Counts>,
    backlog_bytes: u64,
    lag_ms: u64,
}

impl Metrics {
    /// The gateway's own series are there whether or not the broker's could be had.
    pub fn render(
        &mut self,
        stats: Option<&Stats>,
        peers: usize,
        expired: &Expired,
        bridge: Option<&Ledger>,
    ) -> String {
        let mut page = Page::default();
        page.family("broker_up", "Whether the broker gave its counters.")
            .one(u8::from(stats.is_some()));
        page.family("gateway_peers", "Open WebSockets of this gateway.").one(peers);
        let expired = [("to_peer", &expired.to_peers), ("from_peer", &expired.from_peers)];
        page.family("gateway_expired_total", "Messages whose time ran out in this gateway.")
            .by("direction", expired.map(|(way, count)| (way, count.load(Ordering::Relaxed))));
        if let Some(bridge) = bridge {
            write_bridge(&mut page, bridge);
        }
        if let Some(stats) = stats {
            write_broker(&mut page, stats);
            self.count(stats);
            self.write_processes(&mut page);
        }
        page.text
    }

    fn count(&mut self, stats: &Stats) {
        let before = std::mem::take(&mut self.processes);
        for client in &stats.clients {
            let labels = format!("{{name=\"{}\",pid=\"{}\"}}", escaped(&client.name), client.pid);
            let old = before.get(&labels);
            let totals = old.map(|old| old.totals).unwrap_or_default();
            let process =
                self.processes.entry(labels).or_insert(Process { totals, ..Process::default() });
            let Outbound { written, shed, unread, expired, .. } = client.outbound;
            let counts = [client.inbound.received, written, shed.total(), unread, expired];
            let last = old.and_then(|old| old.connections.get(&client.id)).unwrap_or(&[0; 5]);
            for ((total, count), last) in process.totals.iter_mut().zip(counts).zip(last) {
                // A broker that has restarted gives the same ids again.
                *total += count.checked_sub(*last).unwrap_or(count);
            }
            process.connections.insert(client.id, counts);
            process.backlog_bytes += client.outbound.queued_bytes;
            process.lag_ms = process.lag_ms.max(client.lag_ms);
        }
    }

    fn write_processes(&self, page: &mut Page) {
        let each = |figure: fn(&Process) -> f64| {
            self.processes.iter().map(move |(labels, process)| (labels, figure(process)))
        };
        page.family("client_frames_total", "Frames from a process's connections.")
            .samples(each(|it| it.totals[0] as f64));
        page.family("client_written_total", "Deliveries written to them.")
            .samples(each(|it| it.totals[1] as f64));
        page.family("client_shed_total", "Deliveries to them that were given up.")
            .samples(each(|it| it.totals[2] as f64));
        page.family("client_unread_total", "Of the written, those that it threw away unread.")
            .samples(each(|it| it.totals[3] as f64));
        page.family("client_expired_total", "Of the written, those that it skipped as too old.")
            .samples(each(|it| it.totals[4] as f64));
        page.family("client_backlog_bytes", "What waits for them.")
            .samples(each(|it| it.backlog_bytes as f64));
        page.family(
            "client_lag_seconds",
            "The age of the oldest message that any of them has not read.",
        )
        .samples(each(|it| it.lag_ms as f64 / 1000.0));
    }
}

fn write_broker(page: &mut Page, stats: &Stats) {
    let (inbound, outbound, shed) = (stats.inbound, stats.outbound, stats.outbound.shed);
    let outcomes = [
        ("routed", inbound.routed),
        ("unrouted", inbound.unrouted),
        ("control", inbound.control),
        ("malformed", inbound.malformed),
        ("denied", inbound.denied),
    ];
    let reasons = [
        ("backlog_full", shed.backlog_full),
        ("total_backlog_full", shed.total_backlog_full),
        ("pub_too_old", shed.pub_too_old),
        ("command_too_old", shed.command_too_old),
        ("timed_out", shed.timed_out),
        ("oversized", shed.oversized),
        ("disconnected", shed.disconnected),
        ("shutdown", shed.shutdown),
    ];
    let mut disconnects = BTreeMap::from(DISCONNECT_REASONS.map(|reason| (reason, 0)));
    disconnects.extend(stats.disconnects.iter().map(|(reason, &count)| (reason.as_str(), count)));
    page.family("frames_total", "Frames that the broker has read.").by("outcome", outcomes);
    page.family(
        "control_denied_total",
        "Subscriptions and looks at the counters that were denied.",
    )
    .one(inbound.control_denied);
    page.family("received_bytes_total", "The size of the frames read.").one(inbound.bytes);
    page.family("written_total", "Deliveries written to subscribers.").one(outbound.written);
    page.family("unread_total", "Written deliveries that never reached their program.")
        .one(outbound.unread);
    page.family("expired_total", "Written deliveries that a subscriber skipped as too old.")
        .one(outbound.expired);
    page.family("shed_total", "Deliveries given up.").by("reason", reasons);
    page.family("disconnects_total", "Connections that have ended or were refused.")
        .by("reason", disconnects);
    page.family("backlog_bytes", "What waits for all subscribers.").one(outbound.queued_bytes);
    page.family(
        "backlog_charged_bytes",
        "The same, with a frame that several wait for counted once.",
    )
    .one(stats.total_backlog_bytes);
    page.family("backlog_limit_bytes", "What may wait for one subscriber.")
        .one(stats.backlog_bytes_max);
    let last_values = stats.last_values;
    page.family("last_values", "Last values that the broker keeps.").one(last_values.kept);
    page.family("last_values_bytes", "What they are charged.").one(last_values.bytes);
    page.family("last_values_limit_bytes", "What they may take.").one(last_values.bytes_max);
    page.family("last_values_no_room_total", "Pubs that were not kept, for want of room.")
        .one(last_values.no_room);
    page.family("clients", "Open connections to the broker.").one(stats.clients.len());
}

fn write_bridge(page: &mut Page, bridge: &Ledger) {
    let lost = bridge.lost().into_iter().map(|(direction, reason, count)| {
        (format!("{{direction=\"{direction}\",reason=\"{reason}\"}}"), count)
    });
    let is_connected = bridge.is_connected.load(Ordering::Relaxed);
    let connections = bridge.connections.load(Ordering::Relaxed);
    page.family(
        "bridge_connected",
        "Whether the bridge has a NATS server, and all its subscriptions there.",
    )
    .one(u8::from(is_connected));
    page.family("bridge_lag_seconds", "The age of the oldest export that NATS has yet to confirm.")
        .one(bridge.lag(Instant::now()).as_secs_f64());
    page.family("bridge_connections_total", "Connections made to NATS.").one(connections);
    page.family(
        "bridge_messages_total",
        "Messages that NATS or the broker has been given, and has not refused.",
    )
    .by("direction", bridge.passed());
    page.family("bridge_lost_total", "Messages that are known not to have crossed.").samples(lost);
    page.family("bridge_unanswered_total", "Requests that crossed when no reply did.")
        .by("direction", bridge.unanswered());
    page.family(
        "bridge_unconfirmed_total",
        "Exports whose connection ended before NATS confirmed them.",
    )
    .one(bridge.unconfirmed());
    page.family(
        "bridge_returned_total",
        "Messages that came back to this bus, and were not imported.",
    )
    .one(bridge.returned());
}

#[derive(Default)]
struct Page {
    text: String,
    /// The one to which samples now belong.
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.text += &format!("# HELP fims_{name} {help}\n# TYPE fims_{name} {kind}\n");
        self.family = name;
        self
    }

    fn samples(&mut self, samples: impl IntoIterator<Item = (impl Display, impl Display)>) {
        for (labels, value) in samples {
            self.text += &format!("fims_{}{labels} {value}\n", self.family);
        }
    }

    fn one(&mut self, value: impl Display) {
        self.samples([("", value)]);
    }

    fn by<'a>(&mut self, label: &str, samples: impl IntoIterator<Item = (&'a str, u64)>) {
        let labelled = |(value, count)| (format!("{{{label}=\"{}\"}}", escaped(value)), count);
        self.samples(samples.into_iter().map(labelled));
    }
}

fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use fims_wire::stats::ClientStats;

    use super::*;

    #[test]
    fn a_process_lags_as_much_as_the_worst_of_its_connections() {
        let mut stats = Stats::default();
        for lag_ms in [2500, 40] {
            let mut client = ClientStats::default();
            client.lag_ms = lag_ms;
            stats.clients.push(client);
        }
        let line = "\nfims_client_lag_seconds{name=\"\",pid=\"0\"} 2.5\n";
        assert!(
            Metrics::default().render(Some(&stats), 0, &Expired::default(), None).contains(line)
        );
    }
}
