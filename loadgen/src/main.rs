//! `fims-loadgen`: measures fims brokers beside baselines and peers, and checks every delivery.
#![forbid(unsafe_code)]

mod client_process;
mod cpus;
mod freshness;
mod last_values;
mod plan;
mod processes;
mod programs;
mod report;
mod runner;
mod scenarios;
mod soak;
mod systems;
mod takeover;
mod workload;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::plan::{Common, Measurement};
use self::report::Report;

/// Measures fims brokers beside baselines and peers, and checks every delivery for loss and order
#[derive(Parser)]
#[command(name = "fims-loadgen", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Measure(Measurement),
    /// The site mix with clients that are stopped, resumed, killed and restarted; checks the accounting
    Soak(soak::Soak),
    /// The site mix while one fims_server after another takes over; measures the pause
    Takeover(takeover::Takeover),
    /// The site mix to a subscriber that is too slow for it; measures the age of what that reads
    Freshness(freshness::Freshness),
    /// Reading many last values; measures that, and a bystander's round trips meanwhile
    LastValues(last_values::LastValues),
    /// Each client in a process of its own and nothing pinned, with lanes and with FIMS_LANE=off
    Processes(processes::Processes),
    #[command(hide = true)]
    ProcessClient { role: String },
    #[command(hide = true)]
    SoakClient(soak::SoakClient),
}

fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    let descriptors = getrlimit(Resource::Nofile);
    // If this fails, the scenario that runs out says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    let outcome = match command {
        Command::Measure(measurement) => measure(&measurement, &common),
        Command::Soak(soak) => soak
            .run(&common.setup())
            .and_then(|report| Ok(std::io::stdout().write_all(report.as_bytes())?)),
        Command::Takeover(takeover) => {
            warn_of_debug_build();
            takeover
                .run(&common.setup())
                .and_then(|outcome| print(&common, &outcome, ToString::to_string))
        }
        Command::Freshness(freshness) => freshness
            .run(&common.setup())
            .and_then(|rows| print(&common, &rows, |rows| freshness::text(rows))),
        Command::LastValues(last_values) => {
            warn_of_debug_build();
            (last_values.run(&common.setup(), common.rounds))
                .and_then(|rows| print(&common, &rows, |rows| last_values::text(rows)))
        }
        Command::Processes(processes) => {
            warn_of_debug_build();
            (common.method().and_then(|method| processes.run(common.rounds, method)))
                .and_then(|rows| print(&common, &rows, |rows| processes::text(rows)))
        }
        Command::ProcessClient { role } => processes::run_client(&role),
        Command::SoakClient(client) => soak::run_client(&client),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("fims-loadgen: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn warn_of_debug_build() {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its figures mean nothing. Use --release.");
    }
}

fn print<T: serde::Serialize>(
    common: &Common,
    figures: &T,
    text: fn(&T) -> String,
) -> anyhow::Result<()> {
    let output =
        if common.json { serde_json::to_string_pretty(figures)? + "\n" } else { text(figures) };
    Ok(std::io::stdout().write_all(output.as_bytes())?)
}

fn measure(measurement: &Measurement, common: &Common) -> anyhow::Result<()> {
    warn_of_debug_build();
    let (setup, method) = (common.setup(), common.method()?);
    let rows = runner::run(&measurement.groups(common)?, common.rounds, &setup, method)?;
    anyhow::ensure!(!rows.is_empty(), "none of those systems can run this scenario");
    let report = Report::new(rows, common.rounds, &setup, method)?;
    print(common, &report, report::text)?;
    if let Some(path) = &common.svg {
        std::fs::write(path, report::chart(&report))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
