//! `fims stats`, and the wording that `fims top` shares. The broker has escaped clients' text.

use std::cmp::Reverse;

use anyhow::ensure;
use bytesize::ByteSize;
use fims_client::{Client, Features, Stats};
use fims_tools::print;
use fims_wire::stats::{ClientStats, UnheardRequest};
use fims_wire::uri::is_for_replies;

use crate::{BusFlags, print_json};

pub fn run(bus: &BusFlags, is_json: bool) -> anyhow::Result<()> {
    let mut stats = connect(bus, "stats")?.stats()?;
    if is_json {
        return print_json(&stats);
    }
    stats.clients.sort_by_key(|it| Reverse((it.outbound.queued_bytes, it.outbound.shed.total())));
    let heads =
        ["NAME", "PID", "UID", "SENT", "DELIVERED", "BACKLOG", "SHED", "DENIED", "SUBSCRIPTIONS"];
    let row = |client: &ClientStats| {
        let (inbound, outbound) = (client.inbound, client.outbound);
        [
            client.name.clone(),
            client.pid.to_string(),
            client.uid.to_string(),
            grouped(inbound.received - inbound.control),
            grouped(outbound.written),
            ByteSize(outbound.queued_bytes).to_string(),
            grouped(outbound.shed.total()),
            grouped(inbound.denied + inbound.control_denied),
            subscriptions(client),
        ]
    };
    let rows: Vec<_> =
        [heads.map(str::to_owned)].into_iter().chain(stats.clients.iter().map(row)).collect();
    let widths: [usize; 8] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let mut lines = totals(&stats).to_vec();
    lines.extend(last_values(&stats));
    lines.push(String::new());
    for [name, figures @ .., uris] in &rows {
        let pad = |(figure, &width): (&String, &usize)| format!("  {figure:>width$}");
        let figures: String = figures.iter().zip(&widths[1..]).map(pad).collect();
        lines.push(format!("{name:0$}{figures}  {uris}", widths[0]).trim_end().to_owned());
    }
    let named = |client: &ClientStats| format!("  {} (pid {})", client.name, client.pid);
    let on_lanes = stats.clients.iter().filter(|client| client.has_lane);
    lines.extend(section("Clients with a lane", on_lanes.map(named)));
    stats.clients.sort_by_key(|client| Reverse(client.lag_ms));
    let lagging = stats.clients.iter().filter(|client| client.lag_ms > 0);
    let lags = lagging.map(|client| format!("{:>8} old{}", lag(client), named(client)));
    lines.extend(section("The oldest message that waits for each", lags));
    lines.extend(section("Requests that nobody received", stats.unheard.iter().map(unheard)));
    Ok(print((lines.join("\n") + "\n").as_bytes())?)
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

pub fn totals(Stats { inbound, outbound, .. }: &Stats) -> [String; 2] {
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
    [sum("Frames", inbound.received, &frames), sum("Deliveries", outbound.deliveries, &deliveries)]
}

pub fn lag(client: &ClientStats) -> String {
    match client.lag_ms {
        0 => "0".into(),
        ms @ ..1000 => format!("{ms} ms"),
        ms @ ..100_000 => format!("{:.1} s", ms as f64 / 1000.0),
        ms @ ..6_000_000 => format!("{} min", ms / 60_000),
        ms => format!("{} h", ms / 3_600_000),
    }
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
    let age = humantime::format_duration(std::time::Duration::from_secs(age_ms / 1000)).to_string();
    let times = if *count > 1 { format!(", {} times", grouped(*count)) } else { String::new() };
    format!("{age:>8} ago  {method} {uri}  from {name} (pid {pid}){times}")
}

/// With a comma between the thousands.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
