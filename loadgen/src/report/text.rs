//! The report as Markdown tables that also read well in a terminal.

use super::{Report, Summary, short};
use crate::scenarios::{Sample, size_label};
use crate::systems::System;

/// A column's head, and the two systems whose rates it divides. The first three multiply to the gain
/// of our batched broker over the JSON baseline.
const RATIOS: [(&str, System, System); 13] = [
    ("framing", System::Relay, System::Json),
    ("× broker", System::Broker, System::Relay),
    ("× batching", System::Batched, System::Broker),
    ("lane/JSON", System::Lane, System::Json),
    ("lane/socket", System::Lane, System::Broker),
    ("lane/NATS", System::Lane, System::Nats),
    ("lane/Redis", System::Lane, System::Redis),
    ("lane/iceoryx2", System::Lane, System::Iceoryx2),
    ("encrypted/JSON", System::JsonEncrypted, System::Json),
    ("sealed/socket", System::Sealed, System::Broker),
    ("sealed/lane", System::LaneSealed, System::Lane),
    ("sealed/batched", System::BatchedSealed, System::Batched),
    ("bridged/NATS", System::Bridged, System::Nats),
];

pub fn text(report: &Report) -> String {
    Vec::from_iter([conditions(report), results(report)].into_iter().chain(ratios(report)))
        .join("\n")
}

fn conditions(report: &Report) -> String {
    let conditions = &report.conditions;
    let mut lines = vec![
        format!("{}, Linux {}; broker {}.", conditions.cpu, conditions.kernel, conditions.broker),
        format!(
            "Servers started on CPUs {:?}, the load on {:?}.",
            conditions.server_cpus, conditions.load_cpus
        ),
        format!(
            "Medians of {} interleaved round(s) of {} s; spread is half the range of the rate, or of p50.",
            conditions.rounds, conditions.seconds_per_round
        ),
        format!(
            "Each publisher keeps at most {} messages or {} in flight. Nothing was lost or out of order.",
            conditions.window_messages,
            size_label(conditions.window_bytes)
        ),
    ];
    if conditions.clients_use_mmsg {
        lines.push("Unbatched clients move many packets in each system call.".to_owned());
    }
    lines.extend(conditions.peers.iter().cloned());
    lines.join("\n") + "\n"
}

fn results(report: &Report) -> String {
    let heads = [
        "scenario",
        "system",
        "per s",
        "spread",
        "vs relay",
        "CPU ns each",
        "load busy",
        "p50 µs",
        "p99 µs",
        "p99.9 µs",
        "fixed",
    ];
    let row = |(index, summary): (usize, &Summary)| {
        let Summary { scenario, system, median, rounds } = summary;
        let figure = |sample: &Sample| {
            if scenario.is_about_latency() { sample.p50_us } else { sample.per_second }
        };
        let range = rounds.iter().map(figure).fold(f64::MIN, f64::max)
            - rounds.iter().map(figure).fold(f64::MAX, f64::min);
        let latency = |us: f64| if us > 0.0 { short(us) } else { String::new() };
        let relay = report.median(*scenario, System::Relay);
        vec![
            if index == 0 { scenario.to_string() } else { String::new() },
            system.label().to_owned(),
            short(median.per_second),
            format!("±{:.0}%", 50.0 * range / figure(median)),
            relay.map_or_else(String::new, |relay| short(figure(median) / figure(&relay))),
            median.server_cpu_ns_each.map_or_else(String::new, short),
            format!("{:.0}%", 100.0 * median.load_cpus_used),
            latency(median.p50_us),
            latency(median.p99_us),
            latency(median.p999_us),
            median
                .fixed_buffer_share
                .map_or_else(String::new, |share| format!("{:.0}%", 100.0 * share)),
        ]
    };
    table(&heads, 2, report.scenarios().flat_map(|rows| rows.iter().enumerate().map(row)))
}

/// It has those columns for which both systems ran.
fn ratios(report: &Report) -> Option<String> {
    let scenarios = report.scenarios().map(|rows| rows[0].scenario);
    let (mut heads, mut rows) = (vec!["ratio of rates"], Vec::new());
    rows.extend(
        scenarios.filter(|one| !one.is_about_latency()).map(|one| (one, vec![one.to_string()])),
    );
    for (head, system, base) in RATIOS {
        let rate = |scenario, system| Some(report.median(scenario, system)?.per_second);
        let ratio = |scenario| Some(short(rate(scenario, system)? / rate(scenario, base)?));
        if rows.iter().any(|&(scenario, _)| ratio(scenario).is_some()) {
            heads.push(head);
            rows.iter_mut().for_each(|(one, cells)| cells.push(ratio(*one).unwrap_or_default()));
        }
    }
    let rows = rows.into_iter().map(|(_, cells)| cells);
    let rows = rows.filter(|cells| cells[1..].iter().any(|cell| !cell.is_empty()));
    (heads.len() > 1).then(|| table(&heads, 1, rows))
}

/// The first `text_columns` are set to the left, and the figures to the right.
pub fn table(
    heads: &[&str],
    text_columns: usize,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut rows = Vec::from_iter(
        [heads.iter().map(|&head| head.to_owned()).collect()].into_iter().chain(rows),
    );
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(1, usize::max);
    let widths = Vec::from_iter((0..heads.len()).map(width));
    let rule = |column: usize| {
        "-".repeat(widths[column] - 1) + if column < text_columns { "-" } else { ":" }
    };
    rows.insert(1, (0..heads.len()).map(rule).collect());
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                match column < text_columns {
                    true => format!("| {cell:<width$} "),
                    false => format!("| {cell:>width$} "),
                }
            });
        cells.collect::<String>() + "|\n"
    };
    rows.iter().map(line).collect()
}
