//! The systems that can be measured, behind one pair of traits.

mod bridged;
mod envelope_cipher;
mod fims;
mod json;
mod nats;
mod packets;
mod peer;
mod redis;
pub mod relay;
mod streams;

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use fims_broker::{Broker, Config, IoDriver, Placement};
use fims_client::Features;
use tempfile::TempDir;

use self::fims::Lanes;
pub use self::fims::bare_options;
use crate::checker::Checker;
use crate::cpus;

/// How long a receive waits before its thread looks whether the run is over.
pub const RECEIVE_TIMEOUT: Duration = Duration::from_millis(100);

/// Silence for this long means that a message was lost.
pub const LOSS_TIMEOUT: Duration = Duration::from_secs(5);

/// What the busy-polling rows give the broker and its clients.
const BUSY_POLL: Duration = Duration::from_micros(200);

/// In the order of a report: the baselines, ours, and the peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    /// JSON envelopes through a thread-per-connection server, as fims once was
    Json,
    /// The same with each envelope encrypted whole, which its server must decrypt to route
    JsonEncrypted,
    /// Binary frames through a thread-per-connection server, standing in for the original
    Relay,
    /// Our broker through sockets, one frame a packet
    Broker,
    /// The same with sealed bodies
    Sealed,
    /// The same with --retain /
    Retaining,
    /// Our broker with every flag at its default, free to use all CPUs
    Defaults,
    /// Our broker with busy polling in broker and clients
    BusyPoll,
    /// Our broker through lanes, one `send` for each message
    Lane,
    /// The same with sealed bodies
    LaneSealed,
    /// The same with --retain /
    LaneRetaining,
    /// The same with busy polling; in a round trip one thread plays both clients
    LaneBusyPoll,
    /// Our broker with the batch extension
    Batched,
    /// The same with sealed bodies
    BatchedSealed,
    /// nats-server from PATH, on loopback TCP
    Nats,
    /// redis-server from PATH, on a Unix socket
    Redis,
    /// iceoryx2, which has no server; it needs the feature of that name
    Iceoryx2,
    /// Two of our brokers, batched, joined by two fims-gateways and nats-server
    Bridged,
}

/// How our broker is run.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Also the number of CPUs that any other server gets.
    pub workers: usize,
    pub placement: Placement,
    pub io: IoDriver,
    /// A running broker to use instead of an embedded one.
    pub socket: Option<PathBuf>,
    /// Whether clients that send one message a packet move many packets in each system call.
    pub uses_mmsg: bool,
}

/// Our broker in this process, at a socket of its own.
pub struct Embedded {
    pub broker: Broker,
    pub socket: PathBuf,
    _folder: TempDir,
}

impl Setup {
    pub fn config(&self) -> Config {
        let mut config = Config::default();
        (config.io, config.workers, config.placement) = (self.io, self.workers, self.placement);
        config
    }

    pub fn embed(&self, config: &Config) -> anyhow::Result<Embedded> {
        ensure!(self.socket.is_none(), "this needs a broker of its own; drop --socket");
        let (folder, mut config) = (tempfile::tempdir()?, config.clone());
        config.socket = folder.path().join("fims.socket");
        Ok(Embedded { broker: Broker::start(&config)?, socket: config.socket, _folder: folder })
    }
}

/// What a connection wants to hear, in both of the forms that servers take.
#[derive(Clone, Copy, Default)]
pub struct Interests<'a> {
    pub prefixes: &'a [String],
    /// Every URI under those that will be used. Exact names are the peers' fastest case.
    pub uris: &'a [&'a str],
    /// A caller's, which belongs with the senders where there is more than one bus.
    pub is_for_replies: bool,
}

/// A running server, which is stopped on drop.
pub trait Server {
    /// Returns when the subscriptions are live.
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>>;

    /// The process that it runs in, if that can be known.
    fn pid(&self) -> Option<u32>;

    fn has_busy_polling_clients(&self) -> bool {
        false
    }

    /// Whether a look for a message costs less than a poll of a descriptor.
    fn has_lanes(&self) -> bool {
        false
    }
}

/// One client.
pub trait Endpoint: Send {
    /// May gather, until [`flush`](Self::flush).
    fn send(&mut self, method: &str, uri: &str, body: &[u8]) -> anyhow::Result<()>;

    fn flush(&mut self) -> anyhow::Result<()>;

    /// The next body, if it is there or, with `may_wait`, comes within [`RECEIVE_TIMEOUT`].
    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>>;

    /// Has the next body checked, if it is there.
    fn check_next(&mut self, checker: &mut Checker) -> anyhow::Result<Option<(usize, u64)>> {
        self.receive(false)?.map(|body| checker.check(body)).transpose()
    }

    /// What to wait on once [`receive`](Self::receive) has given `None`.
    fn incoming(&self) -> BorrowedFd<'_>;

    /// Replaces the subscriptions, where the system can.
    fn resubscribe(&mut self, _prefixes: &[String]) -> anyhow::Result<()> {
        anyhow::bail!("this system cannot replace subscriptions")
    }
}

/// The broker at the socket in `setup`, with a lane for every other client while it grants them.
pub fn mixed(setup: &Setup) -> anyhow::Result<impl Server + use<>> {
    let broker = fims::Fims::broker(&Config::default(), setup, Features::empty())?;
    Ok(broker.with(Lanes::EveryOther { is_next: true.into() }))
}

impl System {
    pub const PEERS: [Self; 2] = [Self::Nats, Self::Redis];

    pub fn is_ours(self) -> bool {
        (Self::Broker..=Self::BatchedSealed).contains(&self)
    }

    /// The same system with encryption on, where it has any.
    pub fn encrypted(self) -> Option<Self> {
        match self {
            Self::Json => Some(Self::JsonEncrypted),
            Self::Broker => Some(Self::Sealed),
            Self::Lane => Some(Self::LaneSealed),
            Self::Batched => Some(Self::BatchedSealed),
            _ => None,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Json => "JSON envelope",
            Self::JsonEncrypted => "JSON encrypted",
            Self::Sealed => "fims-uring sealed",
            Self::BatchedSealed => "batched and sealed",
            Self::Relay => "threaded relay",
            Self::Broker => "fims-uring",
            Self::Defaults => "fims-uring defaults",
            Self::BusyPoll => "fims-uring busy-poll",
            Self::Lane => "fims-uring lane",
            Self::LaneSealed => "lane and sealed",
            Self::LaneBusyPoll => "lane and busy-poll",
            Self::Retaining => "fims-uring retaining",
            Self::LaneRetaining => "lane and retaining",
            Self::Iceoryx2 => "iceoryx2",
            Self::Batched => "fims-uring batched",
            Self::Nats => "NATS",
            Self::Redis => "Redis",
            Self::Bridged => "bridged over NATS",
        }
    }

    /// What a peer's program says of its version, or `None` if it is not on PATH.
    pub fn peer_version(self) -> Option<String> {
        match self {
            Self::Nats => peer::version(nats::PROGRAM),
            Self::Redis => peer::version(redis::PROGRAM),
            _ => None,
        }
    }

    /// Starts the server on its share of the CPUs.
    pub fn start(self, setup: &Setup) -> anyhow::Result<Box<dyn Server>> {
        let mut config = Config::default();
        config.io = setup.io;
        let all_cpus = cpus::allowed()?;
        let mut its_cpus = all_cpus.clone();
        if self != Self::Defaults {
            (config.workers, config.placement) = (setup.workers, setup.placement);
            (its_cpus, _) = cpus::divide(setup.workers)?;
        }
        if let Self::BusyPoll | Self::LaneBusyPoll = self {
            config.busy_poll = BUSY_POLL;
        }
        if let Self::Retaining | Self::LaneRetaining = self {
            config.retain = vec!["/".into()];
        }
        let broker = |features| fims::Fims::broker(&config, setup, features);
        let lanes = || broker(Features::empty()).map(|broker| broker.with(Lanes::All));
        cpus::confined_to(&its_cpus, || {
            Ok(match self {
                Self::Json | Self::JsonEncrypted => {
                    Box::new(json::Json::start(setup, self == Self::JsonEncrypted)?)
                        as Box<dyn Server>
                }
                Self::Sealed => Box::new(broker(Features::empty())?.sealed()?),
                Self::BatchedSealed => Box::new(broker(Features::BATCH)?.sealed()?),
                Self::Relay => Box::new(fims::Fims::relay(setup)?),
                Self::Broker | Self::Defaults | Self::BusyPoll | Self::Retaining => {
                    Box::new(broker(Features::empty())?)
                }
                Self::Lane | Self::LaneBusyPoll | Self::LaneRetaining => Box::new(lanes()?),
                Self::LaneSealed => Box::new(lanes()?.sealed()?),
                Self::Iceoryx2 => anyhow::bail!("iceoryx2 has no server"),
                Self::Batched => Box::new(broker(Features::BATCH)?),
                Self::Nats => Box::new(nats::Nats::start()?),
                Self::Redis => Box::new(redis::Redis::start()?),
                Self::Bridged => Box::new(bridged::Bridged::start(&config, setup, &all_cpus)?),
            })
        })
    }
}
