//! The site mix for a long time, with clients that are stopped, resumed, killed and restarted.
//!
//! The broker's counters are checked against what the clients saw for themselves. One subscriber,
//! the witness, hears everything and is never harmed, so it must lose nothing but commands that
//! have timed out.

mod client;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use fims_broker::{Placement, Stats};
use fims_client::Features;
use indicatif::ProgressBar;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use self::client::{Role, Seen, WITNESS, send_timed_command};
pub use self::client::{SoakClient, run_client};
use crate::programs::ClientProcess;
use crate::systems::{Embedded, Setup, bare_options};
use crate::workload::Workload;

/// What receive buffers and the allocator may keep after any load, for each worker and one more.
const RESIDENT_SLACK_BYTES: u64 = 2 << 20;

/// The broker gives memory back a second after it falls quiet.
const RELEASE_TIME: Duration = Duration::from_millis(1500);

/// For which messages pile up before a subscriber is killed.
const UNREAD_TIME: Duration = Duration::from_millis(30);

const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Soak {
    /// How long to run
    #[arg(long, value_name = "TIME", default_value = "10min")]
    duration: humantime::Duration,
    /// The time between faults
    #[arg(long, value_name = "TIME", default_value = "250ms")]
    fault_interval: humantime::Duration,
    /// Chooses the faults and the clients that they strike
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Process {
    role: Role,
    life: u32,
    client: ClientProcess,
    is_stopped: bool,
}

impl Process {
    fn start(socket: &Path, role: Role, life: u32) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("soak-client").arg(socket);
        command.args([serde_json::to_string(&role)?, life.to_string()]);
        Ok(Self { role, life, client: ClientProcess::start(command)?, is_stopped: false })
    }

    /// A publisher is asked to stop itself, so that it does so while it is sending.
    fn set_stopped(&mut self, is_stopped: bool) -> anyhow::Result<()> {
        let pid = Pid::from_child(&self.client.child.0);
        match (std::mem::replace(&mut self.is_stopped, is_stopped), is_stopped, self.role) {
            (true, true, _) => {}
            (_, false, _) => kill_process(pid, Signal::CONT)?,
            (_, true, Role::Subscriber(_)) => kill_process(pid, Signal::STOP)?,
            (_, true, Role::Publisher(_)) => {
                self.client.send_line()?;
                let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED;
                waitid(WaitId::Pid(pid), changes | WaitIdOptions::NOWAIT)?;
            }
        }
        Ok(())
    }

    /// Lets it finish in order, and gives what it sent or heard.
    fn finish(&mut self) -> anyhow::Result<Seen> {
        self.set_stopped(false)?;
        drop(self.client.child.0.stdin.take());
        self.read_seen()
    }

    /// Has a subscriber stop itself for good, and gives what it has heard.
    fn halt(&mut self) -> anyhow::Result<Seen> {
        self.client.send_line()?;
        self.set_stopped(false)?;
        self.read_seen()
    }

    fn read_seen(&mut self) -> anyhow::Result<Seen> {
        let line = self.client.read_line().with_context(|| format!("{:?}", self.role))?;
        Ok(serde_json::from_str(&line)?)
    }
}

/// How many messages the programs of the clients that have left were given, as the broker counts.
fn read_by_those_gone(stats: &Stats) -> u64 {
    let read = |it: &fims_wire::stats::Outbound| it.written - it.unread - it.expired;
    read(&stats.outbound) - stats.clients.iter().map(|client| read(&client.outbound)).sum::<u64>()
}

impl Soak {
    pub fn run(&self, setup: &Setup) -> anyhow::Result<String> {
        let mut config = setup.config();
        (config.workers, config.placement) = (setup.workers.max(2), Placement::Spread);
        let bus = setup.embed(&config)?;
        let broker = &bus.broker;
        let mix = Workload::site_mix();
        let roles = (0..mix.subscribers.len())
            .map(Role::Subscriber)
            .chain((0..mix.scripts.len()).map(Role::Publisher));
        let resident_at_start = resident_bytes()?;
        let mut processes = roles
            .map(|role| Process::start(&bus.socket, role, 0))
            .collect::<anyhow::Result<Vec<_>>>()?;

        let mut sent = Seen::default();
        let (faults, peaks) = self.inflict_faults(&bus, &mut processes, &mut sent)?;
        let publishers = processes.split_off(mix.subscribers.len());
        processes.iter_mut().try_for_each(|subscriber| subscriber.set_stopped(false))?;
        for mut publisher in publishers {
            sent.by_sender.append(&mut publisher.finish()?.by_sender);
        }
        let is_at_rest = |stats: &Stats| {
            stats.clients.len() == mix.subscribers.len() && stats.outbound.queued_bytes == 0
        };
        let stats = settled(|| Ok(Some(broker.stats()).filter(is_at_rest)))
            .context("the backlogs did not drain")?;
        audit(&stats, processes, &sent)?;

        std::thread::sleep(RELEASE_TIME);
        let resident_max = resident_at_start + (config.workers as u64 + 1) * RESIDENT_SLACK_BYTES;
        let resident_at_end =
            settled(|| Ok(Some(resident_bytes()?).filter(|&bytes| bytes <= resident_max)))
                .with_context(|| {
                    format!("resident memory stays above {}", ByteSize(resident_max))
                })?;
        let (inbound, outbound) = (stats.inbound, stats.outbound);
        Ok(format!(
            "{} on {} with {} workers; faults: {faults:?}\n\
             Frames: {} received = {} routed + {} unrouted + {} control + {} malformed\n\
             Deliveries: {} = {} written + {} shed from full backlogs + {} shed at disconnection\n\
             Of the written: {} unread, {} expired\n\
             Resident: {} at the start, {} at the end; peaks by quarter: {}\n\
             The accounting is exact, and the witness heard every routed message in order.\n",
            self.duration,
            broker.driver(),
            config.workers,
            inbound.received,
            inbound.routed,
            inbound.unrouted,
            inbound.control,
            inbound.malformed,
            outbound.deliveries,
            outbound.written,
            outbound.shed.total() - outbound.shed.disconnected,
            outbound.shed.disconnected,
            outbound.unread,
            outbound.expired,
            ByteSize(resident_at_start),
            ByteSize(resident_at_end),
            peaks.map(|peak| ByteSize(peak).to_string()).join(", "),
        ))
    }

    /// Gives the number of each fault, and the peak resident memory in each quarter of the time.
    fn inflict_faults(
        &self,
        Embedded { broker, socket, .. }: &Embedded,
        processes: &mut [Process],
        sent: &mut Seen,
    ) -> anyhow::Result<(BTreeMap<&'static str, u64>, [u64; 4])> {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let (mut faults, mut peaks) = (BTreeMap::new(), [0; 4]);
        let (bar, started) = (ProgressBar::new(self.duration.as_secs()), Instant::now());
        let commander =
            bare_options("commander").socket(socket).features(Features::EXPIRY).connect()?;
        while started.elapsed() < *self.duration {
            send_timed_command(&commander)?;
            sent.timed_commands += 1;
            std::thread::sleep(Duration::min(*self.duration, *self.fault_interval));
            let peak = &mut peaks
                [((4.0 * started.elapsed().div_duration_f64(*self.duration)) as usize).min(3)];
            *peak = resident_bytes()?.max(*peak);
            check_sums(&broker.stats())?;
            for Process { client, role, .. } in &mut *processes {
                ensure!(client.child.0.try_wait()?.is_none(), "{role:?} has failed");
            }
            let victim = &mut processes[rng.usize(WITNESS + 1..processes.len())];
            let fault = match rng.usize(..4) {
                0 => "killed",
                _ if victim.is_stopped => "resumed",
                1 => "restarted",
                _ => "stopped",
            };
            *faults.entry(fault).or_default() += 1;
            if fault == "stopped" || fault == "resumed" {
                victim.set_stopped(fault == "stopped")?;
            } else {
                let (read_before, pid) =
                    (read_by_those_gone(&broker.stats()), victim.client.child.0.id());
                let is_subscriber = matches!(victim.role, Role::Subscriber(_));
                let mut seen = match fault {
                    // A publisher that is held back could not finish until its subscriber is resumed.
                    "restarted" if !victim.role.is_lossless() => victim.finish()?,
                    _ if is_subscriber => {
                        victim.halt().inspect(|_| std::thread::sleep(UNREAD_TIME))?
                    }
                    _ => victim.set_stopped(true).map(|()| Seen::default())?,
                };
                victim.client.child.0.kill()?;
                victim.client.child.0.wait()?;
                if is_subscriber {
                    let is_gone =
                        |stats: &Stats| stats.clients.iter().all(|client| client.pid != pid);
                    let stats = settled(|| Ok(Some(broker.stats()).filter(is_gone)))?;
                    let (counted, heard) =
                        (read_by_those_gone(&stats) - read_before, seen.messages());
                    ensure!(
                        counted == heard || !victim.role.wants_lane(),
                        "{:?} had heard {heard}, but the broker counts {counted} as read",
                        victim.role
                    );
                } else {
                    sent.by_sender.append(&mut seen.by_sender);
                }
                *victim = Process::start(socket, victim.role, victim.life + 1)?;
            }
            bar.set_position(started.elapsed().as_secs());
        }
        bar.finish_and_clear();
        Ok((faults, peaks))
    }
}

/// Compares the broker's counters with what the remaining subscribers heard and publishers sent.
fn audit(stats: &Stats, subscribers: Vec<Process>, sent: &Seen) -> anyhow::Result<()> {
    check_sums(stats)?;
    let inbound = &stats.inbound;
    ensure!(inbound.unrouted + inbound.malformed == 0, "frames went astray: {inbound:?}");
    for mut subscriber in subscribers {
        let heard = subscriber.finish()?;
        let total = heard.messages() + heard.told_expired;
        let pid = subscriber.client.child.0.id();
        let client = stats.clients.iter().find(|client| client.pid == pid);
        let counted = client.context("a client is missing")?.outbound;
        ensure!(
            (total, heard.told_shed) == (counted.written, counted.shed.total()),
            "{:?} heard {total} and was told of {} shed, but the broker counts {counted:?}",
            subscriber.role,
            heard.told_shed
        );
        if subscriber.role == Role::Subscriber(WITNESS) {
            let has_all =
                total + counted.shed.timed_out == inbound.routed && total > sent.timed_commands;
            ensure!(has_all, "the witness has {total} of {inbound:?}");
            for (sender, &count) in &sent.by_sender {
                let heard = heard.by_sender.get(sender).copied().unwrap_or(0);
                ensure!(heard == count, "the witness has {heard} of {sender:x}'s {count}");
            }
        }
    }
    Ok(())
}

fn check_sums(stats: &Stats) -> anyhow::Result<()> {
    ensure!(stats.inbound.adds_up() && stats.outbound.adds_up(), "the sums are wrong: {stats:?}");
    Ok(())
}

fn settled<T>(check: impl Fn() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = check()? {
            return Ok(found);
        }
        ensure!(started.elapsed() < SETTLE_TIMEOUT, "gave up after {SETTLE_TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// This process is the broker and little else. Shared pages, as of lanes, are left out.
fn resident_bytes() -> anyhow::Result<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm")?;
    let pages = |column| {
        anyhow::Ok(statm.split(' ').nth(column).context("statm is short")?.parse::<u64>()?)
    };
    Ok((pages(1)? - pages(2)?) * rustix::param::page_size() as u64)
}
