//! The broker's counters, and the bridge's, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering;

use fims_client::Stats;
use fims_wire::stats::{Inbound, Outbound};

use crate::bridge::Ledger;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Over one process's open connections.
#[derive(Default)]
struct Process {
    inbound: Inbound,
    outbound: Outbound,
    lag_ms: u64,
}

pub fn render(stats: &Stats, peers: usize, bridge: Option<&Ledger>) -> String {
    let (inbound, outbound, shed) = (stats.inbound, stats.outbound, stats.outbound.shed);
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        write_family(&mut text, name, help, samples)
    };
    let one = |value: u64| vec![(String::new(), value)];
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
    let disconnects = stats.disconnects.iter().map(|(reason, &count)| (reason.as_str(), count));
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
    family("gateway_peers", "Open WebSockets of this gateway.", one(peers as u64));

    if let Some(bridge) = bridge {
        let lost = bridge.lost().into_iter().map(|(direction, reason, count)| {
            (format!("{{direction=\"{direction}\",reason=\"{reason}\"}}"), count)
        });
        let is_connected = bridge.is_connected.load(Ordering::Relaxed);
        let connections = bridge.connections.load(Ordering::Relaxed);
        family(
            "bridge_connected",
            "Whether the bridge has a NATS server.",
            one(is_connected.into()),
        );
        family("bridge_connections_total", "Connections made to NATS.", one(connections));
        family(
            "bridge_messages_total",
            "Messages handed to NATS or to the broker.",
            by("direction", bridge.passed()),
        );
        family("bridge_lost_total", "Messages that are known not to have crossed.", lost.collect());
        family(
            "bridge_unanswered_total",
            "Requests that crossed when no reply did.",
            by("direction", bridge.unanswered()),
        );
    }

    let mut processes = BTreeMap::<_, Process>::new();
    for client in &stats.clients {
        let sums = processes
            .entry(format!("{{name=\"{}\",pid=\"{}\"}}", escaped(&client.name), client.pid))
            .or_default();
        sums.inbound += client.inbound;
        sums.outbound += client.outbound;
        sums.lag_ms = sums.lag_ms.max(client.lag_ms);
    }
    let each = |figure: fn(&Process) -> u64| {
        processes.iter().map(|(labels, sums)| (labels.clone(), figure(sums))).collect()
    };
    family(
        "client_frames_total",
        "Frames from a process's open connections.",
        each(|sums| sums.inbound.received),
    );
    family(
        "client_written_total",
        "Deliveries written to them.",
        each(|sums| sums.outbound.written),
    );
    family(
        "client_shed_total",
        "Deliveries to them that were given up.",
        each(|sums| sums.outbound.shed.total()),
    );
    family("client_backlog_bytes", "What waits for them.", each(|sums| sums.outbound.queued_bytes));
    write_family(
        &mut text,
        "client_lag_seconds",
        "The age of the oldest message that waits for any of them.",
        processes.into_iter().map(|(labels, sums)| (labels, sums.lag_ms as f64 / 1000.0)).collect(),
    );
    text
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
        assert!(render(&stats, 0, None).contains(line));
    }
}
