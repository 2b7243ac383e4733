//! What is measured. One round of a scenario against one system gives a [`Sample`].

mod exchange;
mod flow;
#[cfg(feature = "iceoryx2")]
mod iceoryx;

use std::fmt;
use std::time::{Duration, Instant};

use fims_broker::Placement;
use hdrhistogram::Histogram;

use self::flow::Pace;
use crate::cpus;
use crate::systems::{Endpoint, Interests, Server, Setup, System};
use crate::workload::{URIS_PER_CONNECTION, Workload};

/// The body wherever a scenario does not choose one.
pub const SMALL_BODY_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Scenario {
    /// With `stopped` further subscribers that never read.
    Throughput {
        body_bytes: usize,
        publishers: usize,
        subscribers: usize,
        stopped: usize,
    },
    SiteMix,
    RoundTrip {
        body_bytes: usize,
    },
    FixedRate {
        body_bytes: usize,
        messages_per_second: u64,
        subscribers: usize,
        stopped: usize,
    },
    Workers {
        workers: usize,
        pairs: usize,
    },
    Routing(Table),
    Subscribing(Table),
}

/// How full the subscription table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Table {
    pub subscriptions: usize,
    pub shares_first_segment: bool,
}

/// What is the same for every system.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Method {
    /// How long a round is measured, after a warm-up of a fifth of that.
    pub duration: Duration,
    /// The most that one publisher has in flight: this many messages, or `window_bytes` of bodies.
    pub window_messages: usize,
    pub window_bytes: usize,
}

/// One round's figures.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Sample {
    /// Deliveries, round trips or subscriptions.
    pub per_second: f64,
    pub server_cpu_ns_each: Option<f64>,
    /// The CPUs that the load kept busy. When it has no more, the load is the limit, not the server.
    pub load_cpus_used: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
}

/// What the load saw.
struct Tally {
    per_second: f64,
    /// With those of the warm-up, as the processor time has them too.
    operations: u64,
    load_cpu: Duration,
    latency_ns: Histogram<u64>,
}

impl Scenario {
    /// Whether latency is the point, rather than rate.
    pub fn is_about_latency(self) -> bool {
        matches!(self, Self::RoundTrip { .. } | Self::FixedRate { .. })
    }

    /// iceoryx2 has neither URIs nor a server, so it runs only the simplest scenarios.
    pub fn can_run(self, system: System) -> bool {
        let is_simple = matches!(
            self,
            Self::Throughput { publishers: 1, stopped: 0, .. } | Self::RoundTrip { .. }
        );
        system != System::Iceoryx2 || is_simple && cfg!(feature = "iceoryx2")
    }

    /// Runs one round on a fresh server. Any loss or disorder is an error.
    pub fn run(self, system: System, setup: &Setup, method: Method) -> anyhow::Result<Sample> {
        let mut setup = setup.clone();
        if let Self::Workers { workers, .. } = self {
            (setup.workers, setup.placement) = (workers, Placement::Spread);
        }
        #[cfg(feature = "iceoryx2")]
        if system == System::Iceoryx2 {
            return measure(None, || iceoryx::run(self, method));
        }
        let server = &*system.start(&setup)?;
        let _bystanders = self.bystanders(server)?;
        let flow = |workload, pace| flow::prepare(server, vec![workload], pace, method);
        let load = match self {
            Self::Throughput { body_bytes, publishers, subscribers, .. } => {
                flow(Workload::fan_out(body_bytes, publishers, subscribers), Pace::FullSpeed)
            }
            Self::SiteMix => flow(Workload::site_mix(), Pace::FullSpeed),
            Self::FixedRate { body_bytes, messages_per_second, subscribers, .. } => flow(
                Workload::fan_out(body_bytes, 1, subscribers),
                Pace::PerSecond(messages_per_second),
            ),
            Self::Workers { pairs, .. } => {
                let sets = (0..pairs).map(|index| Workload::pair(SMALL_BODY_BYTES, index));
                flow::prepare(server, sets.collect(), Pace::FullSpeed, method)
            }
            Self::Routing(table) => {
                flow(Workload::each_of(table.uris(0), SMALL_BODY_BYTES), Pace::FullSpeed)
            }
            Self::RoundTrip { body_bytes } => exchange::round_trips(server, body_bytes, method),
            Self::Subscribing(table) => exchange::subscriptions(server, table, method),
        }?;
        measure(Some(server), || cpus::confined_to(&cpus::divide(setup.workers)?.1, load))
    }

    /// Connections that subscribe and then do nothing.
    fn bystanders(self, server: &dyn Server) -> anyhow::Result<Vec<Box<dyn Endpoint>>> {
        let lists = match self {
            Self::Routing(table) | Self::Subscribing(table) => (1..table.subscriptions
                / URIS_PER_CONNECTION)
                .map(|connection| table.uris(connection))
                .collect(),
            Self::Throughput { stopped, .. } | Self::FixedRate { stopped, .. } => {
                vec![vec!["/loadgen".to_owned()]; stopped]
            }
            _ => Vec::new(),
        };
        let connect = |prefixes| server.connect(Interests { prefixes, ..Interests::default() });
        lists.iter().map(Vec::as_slice).map(connect).collect()
    }
}

/// A scenario whose clients are connected.
type Load = Box<dyn FnOnce() -> anyhow::Result<Tally>>;

fn measure(
    server: Option<&dyn Server>,
    load: impl FnOnce() -> anyhow::Result<Tally>,
) -> anyhow::Result<Sample> {
    let pid = server.and_then(Server::pid);
    let cpu = || cpus::process_time(pid?);
    let cpu_before = cpu();
    let started = Instant::now();
    let tally = load()?;
    let load_cpus_used = tally.load_cpu.div_duration_f64(started.elapsed());
    let mut server_cpu = cpu().zip(cpu_before).map(|(after, before)| after - before);
    if pid == Some(std::process::id()) {
        server_cpu = server_cpu.map(|whole_process| whole_process.saturating_sub(tally.load_cpu));
    }
    let percentile_us = |quantile| tally.latency_ns.value_at_quantile(quantile) as f64 / 1e3;
    Ok(Sample {
        per_second: tally.per_second,
        server_cpu_ns_each: server_cpu.map(|cpu| cpu.as_nanos() as f64 / tally.operations as f64),
        load_cpus_used,
        p50_us: percentile_us(0.5),
        p99_us: percentile_us(0.99),
        p999_us: percentile_us(0.999),
    })
}

fn latency_histogram() -> Histogram<u64> {
    Histogram::new_with_max(60_000_000_000, 3).expect("the bounds are valid")
}

impl Method {
    pub fn warm_up(self) -> Duration {
        self.duration / 5
    }

    /// In messages of this size.
    pub fn window(self, body_bytes: usize) -> u64 {
        self.window_messages.min(self.window_bytes / body_bytes).max(1) as u64
    }
}

impl Table {
    fn uri(self, number: usize) -> String {
        match self.shares_first_segment {
            true => format!("/loadgen/device_{number:06}"),
            false => format!("/loadgen_{number:06}/device"),
        }
    }

    fn uris(self, connection: usize) -> Vec<String> {
        (0..URIS_PER_CONNECTION).map(|n| self.uri(connection * URIS_PER_CONNECTION + n)).collect()
    }
}

pub fn size_label(bytes: usize) -> String {
    if bytes.is_multiple_of(1024) { format!("{} KiB", bytes / 1024) } else { format!("{bytes} B") }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spread = if self.shares_first_segment {
            "one first segment"
        } else {
            "all first segments different"
        };
        write!(formatter, "{} subscriptions, {spread}", self.subscriptions)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let beside =
            |stopped| if stopped > 0 { format!(", {stopped} stopped") } else { String::new() };
        formatter.pad(&match *self {
            Self::Throughput { body_bytes: bytes, publishers, subscribers, stopped } => {
                format!("{}, {publishers} to {subscribers}{}", size_label(bytes), beside(stopped))
            }
            Self::SiteMix => "site mix".to_owned(),
            Self::RoundTrip { body_bytes } => format!("round trip, {}", size_label(body_bytes)),
            Self::FixedRate { body_bytes, messages_per_second: rate, subscribers, stopped } => {
                let to = if subscribers > 1 { format!(" to {subscribers}") } else { String::new() };
                format!("one way, {}{to} at {rate}/s{}", size_label(body_bytes), beside(stopped))
            }
            Self::Workers { workers, pairs } => format!("{pairs} pairs on {workers} worker(s)"),
            Self::Routing(table) => format!("routing among {table}"),
            Self::Subscribing(table) => format!("subscribing among {table}"),
        })
    }
}
