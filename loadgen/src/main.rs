//! `fims-loadgen`: measures fims brokers beside baselines and peers, and checks every delivery.
#![forbid(unsafe_code)]

mod checker;
mod cpus;
mod feed;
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
mod waits;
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
#[command(name = "fims-loadgen", version, args_override_self = true)]
#[command(after_help = "Example:\n  fims-loadgen compare --peers")]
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
    #[command(after_help = "Example:\n  fims-loadgen soak --duration 1min --seed 7")]
    Soak(soak::Soak),
    /// The site mix while one fims_server after another takes over; measures the pause
    #[command(after_help = "Example:\n  fims-loadgen takeover --clients 1000 --takeovers 20")]
    Takeover(takeover::Takeover),
    /// The site mix to a subscriber that is too slow for it; measures the age of what that reads
    #[command(after_help = "Example:\n  fims-loadgen freshness --duration 1min --age-max 500ms")]
    Freshness(freshness::Freshness),
    /// The site mix at a steady rate to a running broker, for a subscriber that is measured elsewhere
    #[command(after_help = "Example:\n  fims-loadgen feed --socket test.socket --rate 40000")]
    Feed(feed::Feed),
    /// Reading many last values; measures that, and a bystander's round trips meanwhile
    #[command(after_help = "Example:\n  fims-loadgen last-values --values 10000 --size 1KiB")]
    LastValues(last_values::LastValues),
    /// Each client in a process of its own and nothing pinned, with lanes and with FIMS_LANE=off
    #[command(after_help = "Example:\n  fims-loadgen processes --size 128 --rounds 11")]
    Processes(processes::Processes),
    /// How late the blocking client's timed waits end
    #[command(after_help = "Example:\n  fims-loadgen waits --round-time 1s")]
    Waits,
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
    run(command, &common).map_or_else(
        |error| {
            eprintln!("fims-loadgen: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(command: Command, common: &Common) -> anyhow::Result<()> {
    let (setup, rounds) = (&common.setup(), common.rounds);
    let is_timed = !matches!(
        command,
        Command::Soak(_) | Command::SoakClient(_) | Command::ProcessClient { .. }
    );
    if is_timed && cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its figures mean nothing. Use --release.");
    }
    match command {
        Command::Measure(measurement) => measure(&measurement, common),
        Command::Soak(soak) => Ok(std::io::stdout().write_all(soak.run(setup)?.as_bytes())?),
        Command::Takeover(one) => print(common, &one.run(setup)?, ToString::to_string),
        Command::Freshness(one) => print(common, &*one.run(setup)?, freshness::text),
        Command::Feed(one) => print(common, &one.run(setup)?, feed::text),
        Command::LastValues(one) => print(common, &*one.run(setup, rounds)?, last_values::text),
        Command::Processes(one) => {
            print(common, &*one.run(rounds, common.method()?)?, processes::text)
        }
        Command::Waits => print(common, &*waits::run(setup, common.round_time)?, waits::text),
        Command::ProcessClient { role } => processes::run_client(&role),
        Command::SoakClient(client) => soak::run_client(&client),
    }
}

fn print<T: serde::Serialize + ?Sized>(
    common: &Common,
    figures: &T,
    text: fn(&T) -> String,
) -> anyhow::Result<()> {
    let output =
        if common.json { serde_json::to_string_pretty(figures)? + "\n" } else { text(figures) };
    Ok(std::io::stdout().write_all(output.as_bytes())?)
}

fn measure(measurement: &Measurement, common: &Common) -> anyhow::Result<()> {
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
