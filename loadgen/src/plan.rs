//! The command line's measurements, as groups of scenarios and systems.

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
        use System::{Batched, Broker, BusyPoll, Json, Lane, LaneBusyPoll, Relay};
        let peers = common.peers();
        let chosen = |usual: &[System]| -> Vec<System> {
            // A running broker may grant no lanes.
            let can_run =
                |one: &System| common.socket.is_none() || ![Lane, LaneBusyPoll].contains(one);
            match common.systems.is_empty() {
                true => usual.iter().copied().filter(can_run).collect(),
                false => common.systems.clone(),
            }
        };
        let race = |scenario: Scenario, usual: &[System]| -> Group {
            let mut systems = chosen(usual);
            let twins = systems.iter().filter_map(|system| system.encrypted());
            systems.extend(twins.filter(|_| common.encrypted).collect::<Vec<_>>());
            systems.extend(&peers);
            systems.sort_unstable();
            systems.dedup();
            systems.retain(|&system| scenario.can_run(system));
            systems.into_iter().map(|system| (scenario, system)).collect()
        };
        // Scenarios that are compared with each other, on our broker alone.
        let series = |scenarios: Vec<Scenario>, usual: &[System]| -> Group {
            let ours: Vec<_> =
                chosen(usual).into_iter().filter(|system| system.is_ours()).collect();
            scenarios
                .into_iter()
                .flat_map(|scenario| ours.iter().map(move |&system| (scenario, system)))
                .collect()
        };
        let race_or_series =
            |stopped: &[usize], usual: &[System], scenario: &dyn Fn(usize) -> Scenario| {
                match stopped {
                    [] => race(scenario(0), usual),
                    counts => series(counts.iter().copied().map(scenario).collect(), &[Broker]),
                }
            };
        let throughput = |sizes: &[usize],
                          publishers,
                          fan_outs: &[usize],
                          stopped: &[usize],
                          usual: &[System]| {
            let cases =
                sizes.iter().flat_map(|&size| fan_outs.iter().map(move |&fan_out| (size, fan_out)));
            let group = |(body_bytes, subscribers)| {
                race_or_series(stopped, usual, &|stopped| Scenario::Throughput {
                    body_bytes,
                    publishers,
                    subscribers,
                    stopped,
                })
            };
            cases.map(group).collect::<Vec<_>>()
        };
        let cpus = crate::cpus::allowed()?.len();
        let scaling = || {
            let counts = std::iter::successors(Some(1), |&workers| {
                (workers < cpus).then(|| cpus.min(2 * workers))
            });
            let pairs = cpus.min(PUBLISHERS_MAX);
            series(counts.map(|workers| Scenario::Workers { workers, pairs }).collect(), &[Broker])
        };
        let churn = || {
            let kinds = [Scenario::Routing, Scenario::Subscribing].into_iter();
            kinds.flat_map(|kind| {
                [true, false].map(|shares_first_segment| {
                    let sizes = [1_000, 100_000]
                        .map(|subscriptions| kind(Table { subscriptions, shares_first_segment }));
                    series(sizes.to_vec(), &[Broker])
                })
            })
        };
        let fixed_rate = |body_bytes, messages_per_second, stopped| Scenario::FixedRate {
            body_bytes,
            messages_per_second,
            stopped,
        };
        let (all, pair) = ([Json, Relay, Broker, Lane, Batched], [Relay, Broker, Lane]);
        Ok(match self {
            Self::Compare => {
                let mut groups = throughput(&COMPARED_BODY_BYTES, 1, &[1, 8], &[], &all);
                groups.push(race(Scenario::SiteMix, &all));
                let timed = [Json, Relay, Broker, BusyPoll, Lane, LaneBusyPoll];
                groups.push(race(Scenario::RoundTrip { body_bytes: SMALL_BODY_BYTES }, &timed));
                groups.push(race(fixed_rate(SMALL_BODY_BYTES, COMPARED_RATE, 0), &timed));
                groups.extend(common.socket.is_none().then(scaling).into_iter().chain(churn()));
                groups
            }
            Self::Throughput { bodies, publishers, subscribers, stopped } => {
                throughput(&bodies.size, *publishers, subscribers, &stopped.counts, &pair)
            }
            Self::RoundTrip { bodies } => {
                let group = |&body_bytes: &usize| race(Scenario::RoundTrip { body_bytes }, &pair);
                bodies.size.iter().map(group).collect()
            }
            Self::Latency { bodies, rate, stopped } => {
                let group = |&bytes: &usize| {
                    race_or_series(&stopped.counts, &pair, &|stopped| {
                        fixed_rate(bytes, rate.get(), stopped)
                    })
                };
                bodies.size.iter().map(group).collect()
            }
            Self::Mix => vec![race(Scenario::SiteMix, &pair)],
            Self::Scaling => {
                anyhow::ensure!(common.socket.is_none(), "a running broker's workers are fixed");
                vec![scaling()]
            }
            Self::Churn => churn().collect(),
            Self::Bridge { bodies } => {
                let both = [System::Nats, System::Bridged];
                let mut groups = throughput(&bodies.size, 1, &[1, 8], &[], &both);
                groups.push(race(Scenario::SiteMix, &both));
                groups.push(race(Scenario::RoundTrip { body_bytes: SMALL_BODY_BYTES }, &both));
                groups
            }
        })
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
