//! The results of a run.

mod chart;
mod text;

use std::fs;

use serde::Serialize;

pub use self::chart::chart;
pub use self::text::{table, text};
use crate::cpus;
use crate::runner::Row;
use crate::scenarios::{Method, Sample, Scenario};
use crate::systems::{Setup, System};

#[derive(Serialize)]
pub struct Report {
    conditions: Conditions,
    results: Vec<Summary>,
}

#[derive(Serialize)]
struct Conditions {
    cpu: String,
    kernel: String,
    broker: String,
    server_cpus: Vec<usize>,
    load_cpus: Vec<usize>,
    rounds: u16,
    seconds_per_round: f64,
    window_messages: usize,
    window_bytes: usize,
    clients_use_mmsg: bool,
    peers: Vec<String>,
}

#[derive(Serialize)]
struct Summary {
    scenario: Scenario,
    system: System,
    /// Of each figure by itself.
    median: Sample,
    rounds: Vec<Sample>,
}

impl Report {
    pub fn new(rows: Vec<Row>, rounds: u16, setup: &Setup, method: Method) -> anyhow::Result<Self> {
        let (server_cpus, load_cpus) = cpus::divide(setup.workers)?;
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let ran = |peer: &System| rows.iter().any(|row| row.system == *peer);
        let conditions = Conditions {
            cpu: model.map_or("unknown CPU", |(_, name)| name).to_owned(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
            broker: match &setup.socket {
                Some(socket) => format!("running at {}", socket.display()),
                None => format!("embedded, --io {} --workers {}", setup.io, setup.workers),
            },
            server_cpus,
            load_cpus,
            rounds,
            seconds_per_round: method.duration.as_secs_f64(),
            window_messages: method.window_messages,
            window_bytes: method.window_bytes,
            clients_use_mmsg: setup.uses_mmsg,
            peers: System::PEERS.into_iter().filter(ran).filter_map(System::peer_version).collect(),
        };
        Ok(Self { conditions, results: rows.into_iter().map(summarise).collect() })
    }

    /// The results, scenario by scenario.
    fn scenarios(&self) -> impl Iterator<Item = &[Summary]> {
        self.results.chunk_by(|a, b| a.scenario == b.scenario)
    }

    fn median(&self, scenario: Scenario, system: System) -> Option<Sample> {
        let summary = self
            .results
            .iter()
            .find(|summary| (summary.scenario, summary.system) == (scenario, system));
        Some(summary?.median)
    }
}

fn summarise(Row { scenario, system, rounds }: Row) -> Summary {
    let optional =
        |figure: fn(&Sample) -> Option<f64>| median(rounds.iter().filter_map(figure).collect());
    let of = |figure: fn(&Sample) -> f64| {
        median(rounds.iter().map(figure).collect()).unwrap_or(f64::NAN)
    };
    let median = Sample {
        per_second: of(|sample| sample.per_second),
        server_cpu_ns_each: optional(|sample| sample.server_cpu_ns_each),
        load_cpus_used: of(|sample| sample.load_cpus_used),
        p50_us: of(|sample| sample.p50_us),
        p99_us: of(|sample| sample.p99_us),
        p999_us: of(|sample| sample.p999_us),
    };
    Summary { scenario, system, median, rounds }
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// Three significant figures, with k or M.
pub fn short(value: f64) -> String {
    let (scaled, suffix) = match value {
        999_500.0.. => (value / 1e6, "M"),
        999.5.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    format!("{scaled:.decimals$}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_of_odd_even_and_no_rounds() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(median(Vec::new()), None);
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [1.234, 99.96, 12_345.0, 999_999.0].map(short),
            ["1.23", "100", "12.3k", "1.00M"]
        );
    }
}
