//! The report as Markdown tables that also read well in a terminal.

use super::{BridgeCost, EncryptionCost, Gain, LaneGain, Report, Summary, short};
use crate::scenarios::{Sample, size_label};
use crate::systems::System;

/// The speed-up that the fims rewrite claimed for binary framing.
const CLAIMED_RATIO: f64 = 10.0;

pub fn text(report: &Report) -> String {
    let mut parts = vec![conditions(report), results(report)];
    if !report.lane.is_empty() {
        parts.push(lane_gains(&report.lane));
    }
    if !report.gains.is_empty() {
        parts.push(gains(&report.gains));
    }
    if !report.encryption.is_empty() {
        parts.push(encryption(&report.encryption));
    }
    if !report.bridge.is_empty() {
        let row = |cost: &BridgeCost| {
            [cost.scenario.to_string(), format!("{:.2}", cost.share_of_direct_rate)]
        };
        parts.push(table(
            ["bridged", "of NATS's direct rate"],
            1,
            report.bridge.iter().map(row).collect(),
        ));
    }
    parts.join("\n")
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
        [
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
    table(heads, 2, report.scenarios().flat_map(|rows| rows.iter().enumerate().map(row)).collect())
}

fn lane_gains(gains: &[LaneGain]) -> String {
    let row = |gain: &LaneGain| {
        let [json, socket, nats, redis, iceoryx2] =
            [gain.over_json, gain.over_socket, gain.over_nats, gain.over_redis, gain.over_iceoryx2]
                .map(|ratio| ratio.map_or_else(String::new, short));
        [gain.scenario.to_string(), json, socket, nats, redis, iceoryx2]
    };
    let heads = ["lane over", "JSON", "our socket", "NATS", "Redis", "iceoryx2"];
    table(heads, 1, gains.iter().map(row).collect())
}

fn gains(gains: &[Gain]) -> String {
    let heads = [
        "over JSON",
        "framing",
        "× broker",
        "= unbatched",
        "× batching",
        "= batched",
        "batched over best peer",
    ];
    let row = |gain: &Gain| {
        [
            gain.scenario.to_string(),
            short(gain.framing),
            short(gain.broker),
            short(gain.framing * gain.broker),
            short(gain.batching),
            short(gain.framing * gain.broker * gain.batching),
            gain.over_fastest_peer.map_or_else(String::new, short),
        ]
    };
    let reached: Vec<String> = gains
        .iter()
        .filter(|gain| gain.framing >= CLAIMED_RATIO)
        .map(|gain| gain.scenario.to_string())
        .collect();
    let verdict = if reached.is_empty() { "none of these".to_owned() } else { reached.join("; ") };
    format!(
        "{}\nFraming alone reaches {CLAIMED_RATIO}:1 at: {verdict}.\n",
        table(heads, 1, gains.iter().map(row).collect())
    )
}

fn encryption(costs: &[EncryptionCost]) -> String {
    let heads = [
        "with encryption",
        "system",
        "of plain rate",
        "clients, ns more",
        "server, ns more",
        "over encrypted JSON",
    ];
    let signed = |ns: f64| format!("{}{}", if ns < 0.0 { '-' } else { '+' }, short(ns.abs()));
    let row = |cost: &EncryptionCost| {
        [
            cost.scenario.to_string(),
            cost.system.label().to_owned(),
            format!("{:.0}%", 100.0 * cost.share_of_plain_rate),
            signed(cost.clients_ns),
            cost.server_ns.map_or_else(String::new, signed),
            cost.over_encrypted_json.map_or_else(String::new, short),
        ]
    };
    table(heads, 2, costs.iter().map(row).collect())
}

/// The first `text_columns` are set to the left, and the figures to the right.
pub fn table<const N: usize>(
    heads: [&str; N],
    text_columns: usize,
    rows: Vec<[String; N]>,
) -> String {
    let heads = heads.map(str::to_owned);
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().chain([&heads]).map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let rule = std::array::from_fn(|column| {
        "-".repeat(widths[column] - 1) + if column < text_columns { "-" } else { ":" }
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            match column < text_columns {
                true => format!("| {cell:<width$} "),
                false => format!("| {cell:>width$} "),
            }
        });
        cells.collect::<String>() + "|\n"
    };
    [heads, rule].iter().chain(&rows).map(line).collect()
}
