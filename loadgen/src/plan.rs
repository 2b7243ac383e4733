//! The command line's measurements, as groups of scenarios and systems.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use fims_broker::{IoDriver, Placement};
use fims_os::SendBuffer;

use crate::runner::Group;
use crate::scenarios::{Method, SMALL_BODY_BYTES, Scenario, Table};
use crate::systems::{Setup, System};
use crate::workload::{BODY_BYTES_MIN, PUBLISHERS_MAX};

const COMPARED_BODY_BYTES: [usize; 5] = [128, 1 << 10, 4 << 10, 16 << 10, 64 << 10];
const COMPARED_RATE: u64 = 20_000;

#[derive(clap::Subcommand)]
pub enum Measurement {
    /// Every scenario on the JSON baseline, the threaded relay, and our broker plain, through lanes and batched
    #[command(after_help = "Example:\n  fims-loadgen compare --peers --svg chart.svg")]
    Compare,
    /// Publishers to subscribers that each hear all of them
    #[command(after_help = "Example:\n  fims-loadgen throughput --size 128,4KiB --subscribers 1,8")]
    Throughput {
        #[command(flatten)]
        bodies: Bodies,
        /// How many publishers there are
        #[arg(long, default_value_t = 1, value_parser = count(PUBLISHERS_MAX))]
        publishers: usize,
        /// How many subscribers there are, such as 1,8 for a run with each
        #[arg(long, default_value = "1", value_delimiter = ',', value_parser = count(1000))]
        subscribers: Vec<usize>,
        #[command(flatten)]
        stopped: Stopped,
    },
    /// One request and its reply at a time
    #[command(after_help = "Example:\n  fims-loadgen round-trip --systems broker,lane")]
    RoundTrip {
        #[command(flatten)]
        bodies: Bodies,
    },
    /// One-way latency at a fixed rate, counted from when each message was due
    #[command(after_help = "Example:\n  fims-loadgen latency --rate 1000 --round-time 2s")]
    Latency {
        #[command(flatten)]
        bodies: Bodies,
        /// Messages a second
        #[arg(long, default_value_t = NonZero::new(COMPARED_RATE).expect("it is not zero"))]
        rate: NonZero<u64>,
        /// How many subscribers there are
        #[arg(long, default_value_t = 1, value_parser = count(1000))]
        subscribers: usize,
        #[command(flatten)]
        stopped: Stopped,
    },
    /// Traffic shaped like a battery site's
    #[command(after_help = "Example:\n  fims-loadgen mix --socket /tmp/trial.socket")]
    Mix,
    /// Independent pairs on one worker, two, and so on up to the number of CPUs
    #[command(after_help = "Example:\n  fims-loadgen scaling --systems batched")]
    Scaling,
    /// Routing and subscribing among 1,000 and 100,000 subscriptions
    #[command(after_help = "Example:\n  fims-loadgen churn --rounds 7")]
    Churn,
    /// From one bus to another through fims-gateway and NATS, beside NATS used directly
    #[command(after_help = "Example:\n  fims-loadgen bridge --size 128,64KiB")]
    Bridge {
        #[command(flatten)]
        bodies: Bodies,
    },
}

#[derive(clap::Args)]
pub struct Bodies {
    /// Body sizes, such as 128,4KiB
    #[arg(long, default_value = "128", value_delimiter = ',', value_parser = body_size)]
    size: Vec<usize>,
}

#[derive(clap::Args)]
pub struct Stopped {
    /// Compare our broker with itself beside these numbers of subscribers that never read, such as 0,1
    #[arg(long = "stopped", value_name = "COUNTS", value_delimiter = ',')]
    counts: Vec<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Measuring")]
pub struct Common {
    /// The systems to run, instead of the command's usual ones
    #[arg(long, global = true, value_enum, value_delimiter = ',')]
    systems: Vec<System>,
    /// Also run nats-server and redis-server, if they are on PATH, and iceoryx2 if it is built in
    #[arg(long, global = true)]
    peers: bool,
    /// Also run the JSON baseline with whole envelopes encrypted, and our broker with sealed bodies
    #[arg(long, global = true, conflicts_with = "mmsg")]
    encrypted: bool,
    /// Measure the running broker at this socket instead of an embedded one. FIMS_SOCKET is ignored
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The embedded broker's workers, and the CPUs that every server gets
    #[arg(long, global = true, default_value_t = 1, value_parser = count(1024))]
    workers: usize,
    /// The embedded broker's driver
    #[arg(long, global = true, value_enum, default_value_t = IoDriver::Auto)]
    io: IoDriver,
    /// The embedded broker's placement
    #[arg(long, global = true, value_enum, default_value_t = Placement::Adaptive)]
    placement: Placement,
    /// Clients that send one message a packet use sendmmsg and recvmmsg, so that the load is less of a limit
    #[arg(long, global = true)]
    mmsg: bool,
    /// Rounds of each scenario on each system
    #[arg(long, global = true, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// How long each round is measured
    #[arg(long, global = true, value_name = "TIME", default_value = "130ms", value_parser = round_time)]
    pub round_time: Duration,
    /// The most messages that a publisher has in flight [default: as many small ones as a socket holds]
    #[arg(long, global = true, value_name = "COUNT", value_parser = count(1 << 24))]
    window: Option<usize>,
    /// The most bytes of bodies that a publisher has in flight [default: half of a socket's buffer]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    window_bytes: Option<usize>,
    /// Print JSON, with every round's figures, instead of tables
    #[arg(long, global = true)]
    pub json: bool,
    /// Also draw the rates as a chart in this file
    #[arg(long, global = true, value_name = "FILE")]
    pub svg: Option<PathBuf>,
}

impl Common {
    pub fn setup(&self) -> Setup {
        Setup {
            workers: self.workers,
            placement: self.placement,
            io: self.io,
            socket: self.socket.clone(),
            uses_mmsg: self.mmsg,
        }
    }

    pub fn method(&self) -> anyhow::Result<Method> {
        // The kernel charges a socket about this much for a small packet.
        const PACKET_CHARGE_BYTES: usize = 1024;
        let socket_bytes = SendBuffer::probe()?.bytes;
        Ok(Method {
            duration: self.round_time,
            window_messages: self.window.unwrap_or(socket_bytes / PACKET_CHARGE_BYTES),
            window_bytes: self.window_bytes.unwrap_or(socket_bytes / 2),
        })
    }

    /// The peers to add. One that is missing is named on standard error.
    fn peers(&self) -> Vec<System> {
        let is_installed = |peer: &System| {
            let is_installed = peer.peer_version().is_some();
            if !is_installed {
                eprintln!("SKIPPED: {}'s server is not on PATH", peer.label());
            }
            is_installed
        };
        let servers = System::PEERS.into_iter().filter(|_| self.peers).filter(is_installed);
        servers.chain(self.peers.then_some(System::Iceoryx2)).collect()
    }
}

impl Measurement {
    pub fn groups(&self, common: &Common) -> anyhow::Result<Vec<Group>> {
        use System::{Batched, Bridged, Broker, BusyPoll, Json, Lane, LaneBusyPoll, Nats, Relay};
        let round_trip = |body_bytes| Scenario::RoundTrip { body_bytes };
        let usual = &[Relay, Broker, Lane];
        let mut plan = Plan { common, peers: common.peers(), usual, groups: Vec::new() };
        match self {
            Self::Compare => {
                plan.usual = &[Json, Relay, Broker, Lane, Batched];
                plan.throughput(&COMPARED_BODY_BYTES, 1, &[1, 8], &[]);
                plan.race(Scenario::SiteMix);
                plan.usual = &[Json, Relay, Broker, BusyPoll, Lane, LaneBusyPoll];
                plan.race(round_trip(SMALL_BODY_BYTES));
                plan.latency(&[SMALL_BODY_BYTES], (COMPARED_RATE, 1), &[]);
                if common.socket.is_none() {
                    plan.scaling()?;
                }
                plan.churn();
            }
            Self::Throughput { bodies, publishers, subscribers, stopped } => {
                plan.throughput(&bodies.size, *publishers, subscribers, &stopped.counts)
            }
            Self::RoundTrip { bodies } => {
                bodies.size.iter().for_each(|&n| plan.race(round_trip(n)))
            }
            Self::Latency { bodies, rate, subscribers, stopped } => {
                plan.latency(&bodies.size, (rate.get(), *subscribers), &stopped.counts)
            }
            Self::Mix => plan.race(Scenario::SiteMix),
            Self::Scaling => plan.scaling()?,
            Self::Churn => plan.churn(),
            Self::Bridge { bodies } => {
                plan.usual = &[Nats, Bridged];
                plan.throughput(&bodies.size, 1, &[1, 8], &[]);
                plan.race(Scenario::SiteMix);
                plan.race(round_trip(SMALL_BODY_BYTES));
            }
        }
        Ok(plan.groups)
    }
}

struct Plan<'a> {
    common: &'a Common,
    peers: Vec<System>,
    /// The systems of the next race, unless `--systems` is given.
    usual: &'static [System],
    groups: Vec<Group>,
}

impl Plan<'_> {
    fn chosen(&self, usual: &[System]) -> Vec<System> {
        // A running broker may grant no lanes.
        let lanes = [System::Lane, System::LaneBusyPoll];
        let can_run = |one: &System| self.common.socket.is_none() || !lanes.contains(one);
        match self.common.systems.is_empty() {
            true => usual.iter().copied().filter(can_run).collect(),
            false => self.common.systems.clone(),
        }
    }

    /// One scenario on many systems.
    fn race(&mut self, scenario: Scenario) {
        let plain = self.chosen(self.usual);
        let encrypted = plain.iter().filter_map(|one| one.encrypted());
        let mut systems = BTreeSet::from_iter(encrypted.filter(|_| self.common.encrypted));
        systems.extend(plain.iter().chain(&self.peers).filter(|&&one| scenario.can_run(one)));
        self.groups.push(systems.into_iter().map(|system| (scenario, system)).collect());
    }

    /// Scenarios that are compared with each other, on our broker alone.
    fn series(&mut self, scenarios: impl Iterator<Item = Scenario>) {
        let mut ours = self.chosen(&[System::Broker]);
        ours.retain(|system| system.is_ours());
        let rows = |scenario| ours.iter().map(move |&system| (scenario, system));
        self.groups.push(scenarios.flat_map(rows).collect());
    }

    fn beside_stopped(&mut self, counts: &[usize], scenario: impl Fn(usize) -> Scenario) {
        match counts {
            [] => self.race(scenario(0)),
            _ => self.series(counts.iter().copied().map(scenario)),
        }
    }

    fn throughput(
        &mut self,
        sizes: &[usize],
        publishers: usize,
        fans: &[usize],
        stopped: &[usize],
    ) {
        for &body_bytes in sizes {
            for &subscribers in fans {
                let scenario =
                    |stopped| Scenario::Throughput { body_bytes, publishers, subscribers, stopped };
                self.beside_stopped(stopped, scenario);
            }
        }
    }

    fn latency(
        &mut self,
        sizes: &[usize],
        (messages_per_second, subscribers): (u64, usize),
        stopped: &[usize],
    ) {
        for &body_bytes in sizes {
            let scenario = |stopped| Scenario::FixedRate {
                body_bytes,
                messages_per_second,
                subscribers,
                stopped,
            };
            self.beside_stopped(stopped, scenario);
        }
    }

    fn scaling(&mut self) -> anyhow::Result<()> {
        anyhow::ensure!(self.common.socket.is_none(), "a running broker's workers are fixed");
        let cpus = crate::cpus::allowed()?.len();
        let counts = std::iter::successors(Some(1), |&n| (n < cpus).then(|| cpus.min(2 * n)));
        let pairs = cpus.min(PUBLISHERS_MAX);
        self.series(counts.map(|workers| Scenario::Workers { workers, pairs }));
        Ok(())
    }

    fn churn(&mut self) {
        for kind in [Scenario::Routing, Scenario::Subscribing] {
            for shares_first_segment in [true, false] {
                let table = |subscriptions| Table { subscriptions, shares_first_segment };
                self.series([1_000, 100_000].into_iter().map(table).map(kind));
            }
        }
    }
}

pub fn count(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

pub fn size(text: &str) -> Result<usize, String> {
    usize::try_from(text.parse::<bytesize::ByteSize>()?.as_u64()).map_err(|error| error.to_string())
}

pub fn body_size(text: &str) -> Result<usize, String> {
    let (least, most) = (BODY_BYTES_MIN, fims_wire::MESSAGE_BYTES_MAX);
    Some(size(text)?)
        .filter(|bytes| (least..=most).contains(bytes))
        .ok_or(format!("expected {least} to {most} bytes"))
}

fn round_time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    Some(time).filter(|time| allowed.contains(time)).ok_or("expected 1ms to 1h".to_owned())
}
