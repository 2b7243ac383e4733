//! The broker's counters, and the bridge's, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering;

use fims_client::Stats;
use fims_wire::stats::DISCONNECT_REASONS;

use crate::bridge::Ledger;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What must be remembered between two scrapes, so that no counter falls.
#[derive(Default)]
pub struct Metrics {
    /// By their labels.
    processes: BTreeMap<String, Process>,
}

/// Frames read, deliveries written and deliveries shed.
type Counts = [u64; 3];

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
        bridge: Option<&Ledger>,
    ) -> String {
        let mut text = String::new();
        let is_up = one(stats.is_some().into());
        write_family(&mut text, "broker_up", "Whether the broker gave its counters.", is_up);
        write_family(
            &mut text,
            "gateway_peers",
            "Open WebSockets of this gateway.",
            one(peers as u64),
        );
        if let Some(bridge) = bridge {
            write_bridge(&mut text, bridge);
        }
        if let Some(stats) = stats {
            write_broker(&mut text, stats);
            self.count(stats);
            self.write_processes(&mut text);
        }
        text
    }

    fn count(&mut self, stats: &Stats) {
        let before = std::mem::take(&mut self.processes);
        for client in &stats.clients {
            let labels = format!("{{name=\"{}\",pid=\"{}\"}}", escaped(&client.name), client.pid);
            let old = before.get(&labels);
            let totals = old.map_or([0; 3], |old| old.totals);
            let process =
                self.processes.entry(labels).or_insert(Process { totals, ..Process::default() });
            let counts =
                [client.inbound.received, client.outbound.written, client.outbound.shed.total()];
            let last = old.and_then(|old| old.connections.get(&client.id)).unwrap_or(&[0; 3]);
            for ((total, count), last) in process.totals.iter_mut().zip(counts).zip(last) {
                // A broker that has restarted gives the same ids again.
                *total += count.checked_sub(*last).unwrap_or(count);
            }
            process.connections.insert(client.id, counts);
            process.backlog_bytes += client.outbound.queued_bytes;
            process.lag_ms = process.lag_ms.max(client.lag_ms);
        }
    }

    fn write_processes(&self, text: &mut String) {
        let each = |figure: fn(&Process) -> f64| {
            self.processes
                .iter()
                .map(|(labels, process)| (labels.clone(), figure(process)))
                .collect()
        };
        let mut family =
            |name, help, samples: Vec<(String, f64)>| write_family(text, name, help, samples);
        family(
            "client_frames_total",
            "Frames from a process's connections.",
            each(|it| it.totals[0] as f64),
        );
        family(
            "client_written_total",
            "Deliveries written to them.",
            each(|it| it.totals[1] as f64),
        );
        family(
            "client_shed_total",
            "Deliveries to them that were given up.",
            each(|it| it.totals[2] as f64),
        );
        family("client_backlog_bytes", "What waits for them.", each(|it| it.backlog_bytes as f64));
        family(
            "client_lag_seconds",
            "The age of the oldest message that waits for any of them.",
            each(|it| it.lag_ms as f64 / 1000.0),
        );
    }
}

fn write_broker(text: &mut String, stats: &Stats) {
    let (inbound, outbound, shed) = (stats.inbound, stats.outbound, stats.outbound.shed);
    let mut family =
        |name, help, samples: Vec<(String, u64)>| write_family(text, name, help, samples);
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
        ("oversized", shed.oversized),
        ("disconnected", shed.disconnected),
        ("shutdown", shed.shutdown),
    ];
    let mut disconnects = BTreeMap::from(DISCONNECT_REASONS.map(|reason| (reason, 0)));
    disconnects.extend(stats.disconnects.iter().map(|(reason, &count)| (reason.as_str(), count)));
    family("frames_total", "Frames that the broker has read.", by("outcome", outcomes));
    family(
        "control_denied_total",
        "Subscriptions and looks at the counters that were denied.",
        one(inbound.control_denied),
    );
    family("received_bytes_total", "The size of the frames read.", one(inbound.bytes));
    family("written_total", "Deliveries written to subscribers.", one(outbound.written));
    family("shed_total", "Deliveries given up.", by("reason", reasons));
    family(
        "disconnects_total",
        "Connections that have ended or were refused.",
        by("reason", disconnects),
    );
    family("backlog_bytes", "What waits for all subscribers.", one(outbound.queued_bytes));
    family(
        "backlog_charged_bytes",
        "The same, with a frame that several wait for counted once.",
        one(stats.total_backlog_bytes),
    );
    family(
        "backlog_limit_bytes",
        "What may wait for one subscriber.",
        one(stats.backlog_bytes_max),
    );
    let last_values = stats.last_values;
    family("last_values", "Last values that the broker keeps.", one(last_values.kept));
    family("last_values_bytes", "What they are charged.", one(last_values.bytes));
    family("last_values_limit_bytes", "What they may take.", one(last_values.bytes_max));
    family(
        "last_values_no_room_total",
        "Pubs that were not kept, for want of room.",
        one(last_values.no_room),
    );
    family("clients", "Open connections to the broker.", one(stats.clients.len() as u64));
}

fn write_bridge(text: &mut String, bridge: &Ledger) {
    let mut family =
        |name, help, samples: Vec<(String, u64)>| write_family(text, name, help, samples);
    let lost = bridge.lost().into_iter().map(|(direction, reason, count)| {
        (format!("{{direction=\"{direction}\",reason=\"{reason}\"}}"), count)
    });
    let is_connected = bridge.is_connected.load(Ordering::Relaxed);
    let connections = bridge.connections.load(Ordering::Relaxed);
    family(
        "bridge_connected",
        "Whether the bridge has a NATS server, and all its subscriptions there.",
        one(is_connected.into()),
    );
    family("bridge_connections_total", "Connections made to NATS.", one(connections));
    family(
        "bridge_messages_total",
        "Messages that NATS or the broker has been given, and has not refused.",
        by("direction", bridge.passed()),
    );
    family("bridge_lost_total", "Messages that are known not to have crossed.", lost.collect());
    family(
        "bridge_unanswered_total",
        "Requests that crossed when no reply did.",
        by("direction", bridge.unanswered()),
    );
    family(
        "bridge_unconfirmed_total",
        "Exports whose connection ended before NATS confirmed them.",
        one(bridge.unconfirmed()),
    );
    family(
        "bridge_returned_total",
        "Messages that came back to this bus, and were not imported.",
        one(bridge.returned()),
    );
}

fn one(value: u64) -> Vec<(String, u64)> {
    vec![(String::new(), value)]
}

fn write_family(text: &mut String, name: &str, help: &str, samples: Vec<(String, impl Display)>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    // Writing to a string cannot fail.
    let _ = writeln!(text, "# HELP fims_{name} {help}\n# TYPE fims_{name} {kind}");
    samples.iter().for_each(|(labels, value)| _ = writeln!(text, "fims_{name}{labels} {value}"));
}

fn by<'a>(label: &str, samples: impl IntoIterator<Item = (&'a str, u64)>) -> Vec<(String, u64)> {
    samples
        .into_iter()
        .map(|(value, count)| (format!("{{{label}=\"{}\"}}", escaped(value)), count))
        .collect()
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
        assert!(Metrics::default().render(Some(&stats), 0, None).contains(line));
    }
}
