//! `fims stats`, and the wording that `fims top` shares. The broker has escaped clients' text.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use fims_client::{Client, Features, Stats};
use fims_wire::stats::{ClientStats, Outbound, UnheardRequest};
use fims_wire::uri::is_for_replies;

use crate::table::{grouped, table};
use crate::time::rounded;
use crate::{BusFlags, print_json, print_lines};

pub fn run(bus: &BusFlags, is_json: bool) -> anyhow::Result<()> {
    let mut stats = connect(bus, "stats")?.stats()?;
    if is_json {
        return print_json(&stats);
    }
    stats.clients.sort_by_key(|it| Reverse((it.lag_ms, it.outbound.queued_bytes, lost(it))));
    let heads = [
        "NAME",
        "PID",
        "UID",
        "SENT",
        "DELIVERED",
        "LAG",
        "BACKLOG",
        "SHED",
        "EXPIRED",
        "UNREAD",
        "DENIED",
        "SUBSCRIPTIONS",
    ];
    let row = |client: &ClientStats| {
        let (inbound, outbound) = (client.inbound, client.outbound);
        [
            client.name.clone(),
            client.pid.to_string(),
            client.uid.to_string(),
            grouped(inbound.received - inbound.control),
            grouped(outbound.written),
            lag(client),
            ByteSize(outbound.queued_bytes).to_string(),
            grouped(outbound.shed.total()),
            grouped(outbound.expired),
            grouped(outbound.unread),
            grouped(inbound.denied + inbound.control_denied),
            subscriptions(client),
        ]
    };
    let mut lines = totals(&stats);
    lines.extend(last_values(&stats));
    lines.push(String::new());
    lines.extend(table(heads, 1..11, stats.clients.iter().map(row)));
    let named = |client: &ClientStats| format!("  {} (pid {})", client.name, client.pid);
    let on_lanes = stats.clients.iter().filter(|client| client.has_lane);
    lines.extend(section("Clients with a lane", on_lanes.map(named)));
    lines.extend(section("Requests that nobody received", stats.unheard.iter().map(unheard)));
    Ok(print_lines(lines)?)
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> Option<String> {
    let lines: Vec<_> = lines.collect();
    (!lines.is_empty()).then(|| format!("\n{title}:\n{}", lines.join("\n")))
}

pub fn connect(bus: &BusFlags, command: &str) -> anyhow::Result<Client> {
    let options = bus.options(command).features(Features::STATS).lane(false);
    let client = options.reconnect(true).connect()?;
    let has_counters = client.features().contains(Features::STATS);
    ensure!(has_counters, "this is the original server, which has no counters");
    Ok(client)
}

/// An identity of the counters, without the parts that are zero.
fn sum(name: &str, total: u64, parts: &[(u64, &str)]) -> String {
    let shown = parts.iter().enumerate().filter(|&(place, &(count, _))| place == 0 || count > 0);
    let shown: Vec<_> =
        shown.map(|(_, &(count, what))| format!("{} {what}", grouped(count))).collect();
    format!("{name:12}{} = {}", grouped(total), shown.join(" + "))
}

fn last_values(Stats { last_values: counts, .. }: &Stats) -> Option<String> {
    let parts = [
        (counts.kept, "kept"),
        (counts.replaced, "replaced"),
        (counts.dropped, "dropped"),
        (counts.no_room, "without room"),
    ];
    let (bytes, bytes_max) = (ByteSize(counts.bytes), ByteSize(counts.bytes_max));
    (counts.offered > 0)
        .then(|| format!("{}; {bytes} of {bytes_max}", sum("Last values", counts.offered, &parts)))
}

pub fn totals(Stats { inbound, outbound, .. }: &Stats) -> Vec<String> {
    let frames = [
        (inbound.routed, "routed"),
        (inbound.unrouted, "unrouted"),
        (inbound.malformed, "malformed"),
        (inbound.denied, "denied"),
        (inbound.control, "control"),
    ];
    let deliveries = [
        (outbound.written, "written"),
        (outbound.queued, "queued"),
        (outbound.shed.total(), "shed"),
    ];
    let Outbound { written, expired, unread, shed, .. } = *outbound;
    let fates = [
        (written.saturating_sub(expired + unread), "read or waiting"),
        (expired, "expired"),
        (unread, "left unread"),
    ];
    let mut reasons = vec![
        (shed.backlog_full, "backlog full"),
        (shed.total_backlog_full, "all backlogs full"),
        (shed.timed_out, "timed out"),
        (shed.command_too_old, "command too old"),
        (shed.pub_too_old, "pub too old"),
        (shed.oversized, "oversized"),
        (shed.disconnected, "disconnected"),
        (shed.shutdown, "shutdown"),
    ];
    reasons.retain(|&(count, _)| count > 0);
    let mut lines = vec![
        sum("Frames", inbound.received, &frames),
        sum("Deliveries", outbound.deliveries, &deliveries),
    ];
    lines.extend((expired + unread > 0).then(|| sum("Written", written, &fates)));
    lines.extend((shed.total() > 0).then(|| sum("Shed", shed.total(), &reasons)));
    lines
}

/// The messages that were owed to it, and that its program will never get.
pub fn lost(ClientStats { outbound, .. }: &ClientStats) -> u64 {
    outbound.shed.total() + outbound.expired + outbound.unread
}

pub fn lag(client: &ClientStats) -> String {
    rounded(Duration::from_millis(client.lag_ms))
}

pub fn subscriptions(client: &ClientStats) -> String {
    let label = |uri| if is_for_replies(String::as_bytes(uri)) { "(replies)" } else { uri };
    let shown = client.uris.iter().map(label).collect::<Vec<_>>().join(" ");
    match client.subscriptions.saturating_sub(client.uris.len()) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn unheard(
    UnheardRequest { method, uri, name, count, pid, age_ms, .. }: &UnheardRequest,
) -> String {
    let age = humantime::format_duration(Duration::from_secs(age_ms / 1000)).to_string();
    let times = if *count > 1 { format!(", {} times", grouped(*count)) } else { String::new() };
    format!("{age:>8} ago  {method} {uri}  from {name} (pid {pid}){times}")
}
