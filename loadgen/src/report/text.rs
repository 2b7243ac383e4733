//! The report as Markdown tables that also read well in a terminal.

use super::{Conditions, Report, Summary, short};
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

type Row = Vec<String>;

pub fn text(report: &Report) -> String {
    let ratios = ratios(report).map(|table| format!("\n{table}")).unwrap_or_default();
    format!("{}\n{}{ratios}", conditions(report), results(report))
}

fn conditions(Report { conditions, .. }: &Report) -> String {
    let Conditions { cpu, kernel, broker, server_cpus, load_cpus, rounds, .. } = conditions;
    let (seconds, messages) = (conditions.seconds_per_round, conditions.window_messages);
    let bytes = size_label(conditions.window_bytes);
    let mut lines = vec![format!(
        "{cpu}, Linux {kernel}; broker {broker}.\n\
         Servers started on CPUs {server_cpus:?}, the load on {load_cpus:?}.\n\
         Medians of {rounds} interleaved round(s) of {seconds} s; spread is half the range of the rate, or of p50.\n\
         Each publisher keeps at most {messages} messages or {bytes} in flight. Nothing was lost or out of order."
    )];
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
    ];
    let row = |(index, summary): (usize, &Summary)| {
        let Summary { scenario, system, median, rounds } = summary;
        let figure = |sample: &Sample| {
            if scenario.is_about_latency() { sample.p50_us } else { sample.per_second }
        };
        let range = rounds.iter().map(figure).fold(f64::MIN, f64::max)
            - rounds.iter().map(figure).fold(f64::MAX, f64::min);
        let latency = |us: f64| if us > 0.0 { short(us) } else { String::new() };
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        let relay = report.median(*scenario, System::Relay);
        vec![
            if index == 0 { scenario.to_string() } else { String::new() },
            system.label().to_owned(),
            short(median.per_second),
            format!("±{:.0}%", 50.0 * range / figure(median)),
            relay.map_or_else(String::new, |relay| short(figure(median) / figure(&relay))),
            median.server_cpu_ns_each.map_or_else(String::new, short),
            percent(median.load_cpus_used),
            latency(median.p50_us),
            latency(median.p99_us),
            latency(median.p999_us),
        ]
    };
    table(&heads, 2, report.scenarios().flat_map(|rows| rows.iter().enumerate().map(row)))
}

/// It has those columns for which both systems ran.
fn ratios(report: &Report) -> Option<String> {
    let scenarios = report.scenarios().map(|rows| rows[0].scenario);
    let scenarios = scenarios.filter(|one| !one.is_about_latency());
    let mut rows = Vec::from_iter(scenarios.map(|one| (one, vec![one.to_string()])));
    let mut heads = vec!["ratio of rates"];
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
pub fn table(heads: &[&str], text_columns: usize, rows: impl Iterator<Item = Row>) -> String {
    let mut all = vec![heads.iter().map(|&head| head.to_owned()).collect::<Row>()];
    all.extend(rows);
    let mut lines = vec![String::new(); all.len() + 1];
    for column in 0..heads.len() {
        let width = all.iter().map(|row| row[column].chars().count()).fold(1, usize::max);
        let is_text = column < text_columns;
        let rule = "-".repeat(width - 1) + if is_text { "-" } else { ":" };
        let cells = [&all[0][column], &rule].into_iter();
        let cells = cells.chain(all[1..].iter().map(|row| &row[column]));
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line +=
                &if is_text { format!("| {cell:<width$} ") } else { format!("| {cell:>width$} ") };
        }
    }
    lines.join("|\n") + "|\n"
}
