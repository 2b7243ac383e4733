//! `fims_server --takeover`, again and again, under the site mix.
//!
//! Every other client has a lane, and none ever reconnects. The pause is the longest that any
//! message took to reach any subscriber, counted from when it was due, between the start of the new
//! process and the end of the old. An equal time without a takeover shows what the host adds.

mod traffic;
mod visitors;

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use fims_broker::IoDriver;
use fims_client::Features;
use indicatif::ProgressBar;
use serde::Serialize;

use self::traffic::{CLIENTS_MIN, ONE_SHOT, Signals, Traffic};
use self::visitors::{Visitor, send_one_shots};
use crate::plan::{count, size};
use crate::programs::{self, Program};
use crate::systems::{LOSS_TIMEOUT, Setup, bare_options, mixed};
use crate::{cpus, report};

/// How long after the old process has gone its effects still count.
const AFTERMATH: Duration = Duration::from_millis(15);

#[derive(clap::Args)]
pub struct Takeover {
    /// How many takeovers follow each other
    #[arg(long, default_value_t = 100, value_parser = count(10_000))]
    takeovers: usize,
    /// How many clients stay connected throughout
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(CLIENTS_MIN as i64..=10_000))]
    clients: u16,
    /// The drivers to go between; the number of workers goes from 1 to --workers
    #[arg(long, value_enum, value_delimiter = ',', default_value = "uring,uring-5.10,epoll")]
    drivers: Vec<IoDriver>,
    /// The bytes that wait for the stopped subscriber
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = size)]
    backlog: usize,
    /// Messages a second
    #[arg(long, default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: u32,
}

#[derive(Serialize)]
pub struct Outcome {
    clients: u16,
    backlog_bytes: u64,
    messages: u64,
    deliveries: u64,
    /// For each takeover.
    pauses_ms: Vec<f64>,
    /// For an equal time after each.
    undisturbed_ms: Vec<f64>,
}

impl Takeover {
    pub fn run(&self, setup: &Setup) -> anyhow::Result<Outcome> {
        ensure!(setup.socket.is_none(), "this needs a broker of its own; drop --socket");
        let folder = tempfile::tempdir()?;
        let socket = &folder.path().join("fims.socket");
        let (server_cpus, load_cpus) = cpus::divide(setup.workers)?;
        let start_broker =
            |round| cpus::confined_to(&server_cpus, || self.start_broker(socket, setup, round));
        let mut broker = start_broker(0)?;
        let server = mixed(&Setup { socket: Some(socket.clone()), ..setup.clone() })?;
        let options = &bare_options("loadgen").socket(socket).answer_timeout(LOSS_TIMEOUT);
        let stats = || options.clone().features(Features::STATS).connect()?.stats();
        let workload = traffic::workload(self.clients.into());
        let mut traffic = Traffic::connect(&server, &workload, self.rate)?;
        while stats()?.outbound.queued_bytes < self.backlog as u64 {
            traffic.pile_up(200)?;
        }

        let (signals, one_shot) = (&Signals::default(), workload.play(ONE_SHOT));
        let (mut pauses_ms, mut undisturbed_ms) = (Vec::new(), Vec::new());
        let one_shots = cpus::confined_to(&load_cpus, || {
            std::thread::scope(|scope| {
                let flowing = scope.spawn(|| traffic.run(signals));
                let sending = scope.spawn(|| send_one_shots(socket, one_shot, signals));
                let bar = ProgressBar::new(self.takeovers as u64);
                let worst_ms = || signals.worst_delay_ns.swap(0, Ordering::Relaxed) as f64 / 1e6;
                let mut rounds = (1..=self.takeovers)
                    .take_while(|_| !flowing.is_finished() && !sending.is_finished());
                let steered = rounds.try_for_each(|round| {
                    let unfinished = [Visitor::begin(socket, 1)?, Visitor::begin(socket, 0)?];
                    signals.to_pile_up.store(10, Ordering::Relaxed);
                    let (started, _) = (Instant::now(), worst_ms());
                    let successor = start_broker(round)?;
                    std::mem::replace(&mut broker, successor).wait()?;
                    std::thread::sleep(AFTERMATH);
                    pauses_ms.push(worst_ms());
                    std::thread::sleep(started.elapsed().min(10 * AFTERMATH));
                    undisturbed_ms.push(worst_ms());
                    bar.inc(1);
                    unfinished.into_iter().try_for_each(Visitor::subscribe)
                });
                bar.finish_and_clear();
                signals.is_over.store(true, Ordering::Relaxed);
                let panicked = |_| anyhow!("the load panicked");
                let (flowed, sent) =
                    (flowing.join().map_err(panicked)?, sending.join().map_err(panicked)?);
                steered.and(flowed).and(sent)
            })
        })?;

        let backlog_bytes = stats()?.outbound.queued_bytes;
        let messages = traffic.finish(one_shots)?;
        let (counted, deliveries) = (stats()?, traffic.deliveries);
        ensure!(
            (counted.inbound.routed, counted.outbound.deliveries, counted.outbound.written)
                == (messages, deliveries, deliveries)
                && counted.disconnects.keys().all(|reason| reason == "closed-by-client"),
            "{messages} were sent and {deliveries} heard, but the last broker counts {:?}, {:?} and {:?}",
            counted.inbound,
            counted.outbound,
            counted.disconnects
        );
        let clients = self.clients;
        Ok(Outcome { clients, backlog_bytes, messages, deliveries, pauses_ms, undisturbed_ms })
    }

    fn start_broker(&self, socket: &Path, setup: &Setup, round: usize) -> anyhow::Result<Program> {
        // Seeded, and not in turn, so that every driver follows every other.
        let mut rng = fastrand::Rng::with_seed(round as u64);
        let mut command = programs::command("fims_server");
        command.arg("--takeover").arg("--socket").arg(socket);
        command.args(rng.choice(&self.drivers).map(|driver| format!("--io={driver}")));
        command.arg(format!("--workers={}", rng.usize(1..=setup.workers)));
        command.args(["--placement", if rng.bool() { "adaptive" } else { "spread" }]);
        // Some clients stay in mid-handshake for a whole takeover, however slow the host.
        command.arg("--handshake-timeout=1h");
        // Room for the backlog, and for what it grows by.
        let room = self.backlog.saturating_add(64 << 20);
        command.args([format!("--backlog-bytes={room}"), format!("--total-backlog-bytes={room}")]);
        Program::start(command, "listening on")
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spread = |delays: &[f64]| {
            let (median, longest) =
                (report::median(delays.to_vec()), delays.iter().copied().fold(0.0, f64::max));
            format!("median {:.2} ms, longest {longest:.2} ms", median.unwrap_or(f64::NAN))
        };
        write!(
            formatter,
            "{} takeovers with {} clients and a backlog of {}\n\
             Pause in delivery:  {}\n\
             Without a takeover: {}\n\
             {} messages made {} deliveries, with none lost, repeated or out of order.\n",
            self.pauses_ms.len(),
            self.clients,
            ByteSize(self.backlog_bytes),
            spread(&self.pauses_ms),
            spread(&self.undisturbed_ms),
            self.messages,
            self.deliveries
        )
    }
}
