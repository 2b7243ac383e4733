//! Joins this bus to others through NATS, as docs/multi-host.md describes. The bus is served on the
//! gateway's thread and NATS on one of its own, with a channel between them for each direction.

mod bus;
mod channel;
mod config;
mod ledger;
mod logic;
mod nats;
mod siblings;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use fims_client::Options;
use fims_client::asynchronous::{Client, Subscriber};
use log::{info, warn};
use tokio::time::{Interval, MissedTickBehavior};

use self::channel::Channel;
pub use self::config::Config;
pub use self::ledger::Ledger;
use self::ledger::{Direction, Loss};
use self::logic::{Arrivals, Border, Delivery, Heard, News, Sieve, TICK};
use self::siblings::Siblings;

/// For passing on what waits, when the gateway stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

struct Shared {
    sieve: Sieve,
    outbound: Channel<Heard>,
    inbound: Channel<Delivery>,
    /// Taken from `outbound`, and not yet handed to NATS.
    unwritten: AtomicU64,
    /// Handed to NATS, and not yet counted.
    unconfirmed: AtomicU64,
    siblings: Siblings,
    /// Why the thread for NATS has given up.
    failure: OnceLock<&'static str>,
    ledger: Arc<Ledger>,
}

pub struct Bridge {
    shared: Arc<Shared>,
    client: Client,
    subscriber: Subscriber,
    _claim: UnixDatagram,
}

impl Bridge {
    /// Returns when the bus is subscribed to. NATS need not be there.
    pub async fn start(config: Config, bus: Options, socket: &Path) -> anyhow::Result<Self> {
        // Sealed bodies cross as they are, whatever key the rest of the gateway has.
        let client = Client::connect(&bus.key_file("")).await?;
        if client.is_keyed() {
            warn!(
                "this bus has the original's encryption, so the bridge opens every body for NATS"
            );
        }
        let claim = claim(&config, socket)?;
        let Config { policy, nats } = config;
        info!("the bridge exports {}, and imports {}", policy.export, policy.import);
        let ledger = Arc::new(Ledger::default());
        let origin = getrandom::u64()? >> 16;
        let border = Border::new(policy, origin, ledger.clone());
        let siblings = Siblings::join(socket, origin).await?;
        let subscriber = (client.subscribe_all(border.bus_subscriptions()).await)
            .context("the bridge cannot subscribe to what it exports and to /_reply")?;
        let shared = Arc::new(Shared {
            sieve: border.sieve(),
            outbound: Channel::new(),
            inbound: Channel::new(),
            unwritten: AtomicU64::new(0),
            unconfirmed: AtomicU64::new(0),
            siblings,
            failure: OnceLock::new(),
            ledger,
        });
        let for_thread = shared.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new()
            .name("nats".into())
            .spawn(move || runtime.block_on(nats::run(&for_thread, border, &nats)))?;
        Ok(Self { shared, client, subscriber, _claim: claim })
    }

    pub fn ledger(&self) -> Arc<Ledger> {
        self.shared.ledger.clone()
    }

    /// Serves until `stop`, and then passes on or counts all that is still queued.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (shared, mut unsent) = (&*self.shared, Vec::new());
        let mut arrivals = Arrivals::new(Instant::now());
        let outcome = {
            let mut write = std::pin::pin!(bus::write(shared, &self.client, &mut unsent));
            tokio::select! {
                () = stop => {
                    let read_to_end = async {
                        if self.subscriber.unsubscribe().await.is_ok() {
                            bus::read(shared, &mut self.subscriber, &mut arrivals).await;
                        }
                        shared.outbound.close();
                    };
                    let both = async { tokio::join!(read_to_end, write) };
                    let _ = tokio::time::timeout(DRAIN_TIMEOUT, both).await;
                    Ok(())
                }
                () = bus::read(shared, &mut self.subscriber, &mut arrivals) => Err("its subscription has ended"),
                () = &mut write => Err(*shared.failure.get_or_init(|| "its thread for NATS has ended")),
                _ = shared.siblings.serve() => Err("it cannot hear the other bridges of this bus"),
                () = report(&shared.ledger) => Ok(()),
            }
        };
        for delivery in unsent.iter().chain(&shared.inbound.take_rest()) {
            shared.ledger.lose(Direction::Import, Loss::Shutdown, 1, delivery.frame().uri);
        }
        let unwritten = shared.unwritten.swap(0, Ordering::Relaxed);
        shared.ledger.lose(Direction::Export, Loss::Shutdown, unwritten, b"");
        shared.ledger.note_unconfirmed(shared.unconfirmed.swap(0, Ordering::Relaxed));
        for heard in shared.outbound.take_rest() {
            if let News::Message(message) = heard.news {
                shared.ledger.lose(Direction::Export, Loss::Shutdown, 1, message.uri());
            }
        }
        shared.ledger.report_totals();
        outcome.map_err(|why| anyhow::anyhow!("the bridge cannot go on: {why}"))
    }
}

/// Two bridges between one bus and one NATS would pass every message twice. This finds them at once
/// if they name their servers alike, and a probe through NATS finds the rest.
fn claim(config: &Config, socket: &Path) -> anyhow::Result<UnixDatagram> {
    let mut servers: Vec<_> = config.nats.servers.iter().map(|one| one.place()).collect();
    servers.sort_unstable();
    let ends = (socket.canonicalize()?, &config.policy.root, servers);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(ends);
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("fims-bridge-{hash:x}"))?)
        .context(
            "another gateway seems to bridge this bus to the same servers, and the two would loop",
        )
}

async fn report(ledger: &Ledger) {
    let mut ticks = ticks();
    loop {
        ticks.tick().await;
        ledger.report(Some(Instant::now()));
    }
}

fn ticks() -> Interval {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
