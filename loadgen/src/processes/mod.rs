//! Programs as sites run them: `fims_server` with no flags, each client in a process of its own, and
//! no client pinned. The same program runs as it is and with `FIMS_LANE=off`, in turns.

mod client;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use fims_client::Features;
use serde::Serialize;

pub use self::client::run_client;
use self::client::{PUBS_PER_TICK, Role, TICK};
use crate::programs::{self, ClientProcess, Program};
use crate::report::{median, short, table};
use crate::scenarios::{Method, size_label};
use crate::systems::bare_options;
use crate::{cpus, plan};

const LISTENERS: usize = 3;

#[derive(clap::Args)]
pub struct Processes {
    /// Body sizes for the throughput, such as 128,4KiB
    #[arg(long, default_value = "128,4KiB,64KiB", value_delimiter = ',', value_parser = plan::body_size)]
    size: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Scenario {
    Throughput(usize),
    RoundTrip,
    /// Beside a thread on each CPU that never sleeps.
    BusyRoundTrip,
    /// A control loop's burst of `pub`s, to a few subscribers.
    Ticks,
}

#[derive(Serialize)]
pub struct Row {
    figure: String,
    /// The figure in each round.
    socket: Vec<f64>,
    lane: Vec<f64>,
}

impl Processes {
    pub fn run(&self, rounds: u16, method: Method) -> anyhow::Result<Vec<Row>> {
        let others = [Scenario::RoundTrip, Scenario::BusyRoundTrip, Scenario::Ticks];
        let mut all = Vec::new();
        for scenario in self.size.iter().copied().map(Scenario::Throughput).chain(others) {
            let row = |figure| Row { figure, socket: Vec::new(), lane: Vec::new() };
            let mut rows: Vec<_> = scenario.figures().into_iter().map(row).collect();
            for _ in 0..rounds {
                let (socket, lane) = (scenario.run(false, method)?, scenario.run(true, method)?);
                for (row, (socket, lane)) in rows.iter_mut().zip(socket.into_iter().zip(lane)) {
                    row.socket.push(socket);
                    row.lane.push(lane);
                }
            }
            all.append(&mut rows);
        }
        Ok(all)
    }
}

impl Scenario {
    /// What [`run`](Self::run) gives.
    fn figures(self) -> Vec<String> {
        let timed = |name| vec![format!("{name}: p50, µs"), format!("{name}: mean, µs")];
        let ticks = format!("{PUBS_PER_TICK} pubs to {LISTENERS} every {TICK:?}");
        match self {
            Self::Throughput(bytes) => vec![format!("{}: deliveries a second", size_label(bytes))],
            Self::RoundTrip => timed("round trip"),
            Self::BusyRoundTrip => timed("round trip on a busy host"),
            Self::Ticks => vec![
                format!("{ticks}: until the last is heard, µs"),
                format!("{ticks}: CPU of all processes, µs"),
            ],
        }
    }

    fn run(self, has_lanes: bool, method: Method) -> anyhow::Result<Vec<f64>> {
        let play = |roles: &[Role]| play(roles, has_lanes);
        let round_trips = || {
            let times = play(&[Role::Caller(method), Role::Responder])?.0.concat();
            let mean = times.iter().sum::<f64>() / times.len() as f64;
            Ok(median(times).into_iter().chain([mean]).collect())
        };
        match self {
            Self::Throughput(bytes) => {
                Ok(play(&[Role::Sender(bytes, method), Role::Receiver(bytes, method)])?.0.concat())
            }
            Self::RoundTrip => round_trips(),
            Self::BusyRoundTrip => beside_hogs(round_trips),
            Self::Ticks => {
                // A round's usual time would hold too few.
                let ticks = (4.0 * method.duration.div_duration_f64(TICK)).ceil() as u32;
                let (times, cpu) =
                    play(&[&[Role::Ticker(ticks)], &[Role::Listener; LISTENERS][..]].concat())?;
                ensure!(times.iter().all(|one| one.len() == ticks as usize), "a tick was lost");
                let last = |tick| times.iter().map(|one: &Vec<f64>| one[tick]).fold(0.0, f64::max);
                let spans = times[0].iter().enumerate().map(|(tick, began)| last(tick) - began);
                let cpu_us = (cpu / ticks).as_secs_f64() * 1e6;
                Ok(median(spans.collect()).into_iter().chain([cpu_us]).collect())
            }
        }
    }
}

/// Gives each client's figures, and the processor time of them all and the broker.
fn play(roles: &[Role], has_lanes: bool) -> anyhow::Result<(Vec<Vec<f64>>, Duration)> {
    let folder = tempfile::tempdir()?;
    let socket = &folder.path().join("fims.socket");
    let mut command = programs::command("fims_server");
    command.env(fims_wire::SOCKET_VARIABLE, socket);
    let broker = Program::start(command, "listening on")?;
    let start = |&role| start_client(socket, role, has_lanes);
    let mut clients = roles.iter().map(start).collect::<anyhow::Result<Vec<_>>>()?;
    let stats =
        bare_options("loadgen").socket(socket).features(Features::STATS).connect()?.stats()?;
    let lanes = stats.clients.iter().filter(|client| client.has_lane).count();
    ensure!(lanes == if has_lanes { roles.len() } else { 0 }, "{lanes} clients have a lane");

    let pids: Vec<_> = clients.iter().map(|one| one.child.0.id()).chain([broker.pid()]).collect();
    let cpu = || pids.iter().map(|&pid| cpus::process_time(pid)).sum::<Option<Duration>>();
    let before = cpu();
    clients.iter().rev().try_for_each(ClientProcess::send_line)?;
    let figures = clients.iter_mut().map(|client| Ok(serde_json::from_str(&client.read_line()?)?));
    let figures = figures.collect::<anyhow::Result<_>>()?;
    let (after, before) = cpu().zip(before).context("a process has ended")?;
    Ok((figures, after - before))
}

fn beside_hogs<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let (is_over, all) = (&AtomicBool::new(false), cpus::allowed()?);
    let hog = move || {
        while !is_over.load(Ordering::Relaxed) {
            std::hint::black_box(());
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        for &cpu in &all {
            scope.spawn(move || cpus::confined_to(&[cpu], hog));
        }
        let outcome = work();
        is_over.store(true, Ordering::Relaxed);
        outcome
    })
}

fn start_client(socket: &Path, role: Role, has_lane: bool) -> anyhow::Result<ClientProcess> {
    let mut command = programs::command("fims-loadgen");
    command.arg("process-client").arg(serde_json::to_string(&role)?);
    command
        .env(fims_wire::SOCKET_VARIABLE, socket)
        .envs((!has_lane).then_some(("FIMS_LANE", "off")));
    ClientProcess::start(command)
}

pub fn text(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let [socket, lane] =
            [&row.socket, &row.lane].map(|all| median(all.clone()).unwrap_or(f64::NAN));
        let [least, most] =
            [f64::min, f64::max].map(|pick| row.lane.iter().copied().fold(lane, pick));
        let range = format!("{} to {}", short(least), short(most));
        vec![row.figure.clone(), short(socket), short(lane), range, short(lane / socket)]
    };
    let heads = ["median", "socket", "lane", "lane's rounds", "ratio"];
    table(&heads, 1, rows.iter().map(line))
}
