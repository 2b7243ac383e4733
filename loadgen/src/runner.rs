//! Runs scenarios with their systems interleaved, so that a drifting machine treats all alike.

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

use crate::scenarios::{Method, Sample, Scenario};
use crate::systems::{Setup, System};

/// One scenario on one system.
pub struct Row {
    pub scenario: Scenario,
    pub system: System,
    pub rounds: Vec<Sample>,
}

/// Rows that are compared with each other, and so take turns.
pub type Group = Vec<(Scenario, System)>;

pub fn run(
    groups: &[Group],
    rounds: u16,
    setup: &Setup,
    method: Method,
) -> anyhow::Result<Vec<Row>> {
    let bar = ProgressBar::new(groups.iter().flatten().count() as u64 * u64::from(rounds));
    bar.set_style(ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left  {wide_msg}")?);
    let mut all = Vec::new();
    for group in groups {
        let mut rows: Vec<Row> = group
            .iter()
            .map(|&(scenario, system)| Row { scenario, system, rounds: Vec::new() })
            .collect();
        for _ in 0..rounds {
            for row in &mut rows {
                let name = format!("{}: {}", row.scenario, row.system.label());
                bar.set_message(name.clone());
                row.rounds.push(row.scenario.run(row.system, setup, method).context(name)?);
                bar.inc(1);
            }
        }
        all.append(&mut rows);
    }
    bar.finish_and_clear();
    Ok(all)
}
