//! Joins this bus to others through NATS, as docs/multi-host.md describes. The bus is served on the
//! gateway's thread and NATS on one of its own, with a channel between them for each direction.

mod bus;
mod channel;
mod config;
mod files;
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
use parking_lot::Mutex;
use tokio::time::{Interval, MissedTickBehavior};

use self::channel::Channel;
pub use self::config::Config;
pub use self::ledger::Ledger;
use self::ledger::{Direction, Loss};
use self::logic::{Arrivals, Border, Delivery, Heard, Newest, News, Sieve, TICK};
use self::siblings::Siblings;

/// For passing on what waits, when the gateway stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// What both threads use.
struct BridgeState {
    sieve: Sieve,
    outbound: Channel<Heard>,
    /// The `pub`s that `outbound` has shed since it was last read, in case NATS proves to be gone.
    overflow: Mutex<Newest<Heard>>,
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

impl BridgeState {
    fn lose(&self, heard: &Heard, loss: Loss) {
        if let News::Message(message) = &heard.news {
            self.ledger.lose(Direction::Export, loss, 1, message.uri());
        }
    }
}

pub struct Bridge {
    state: Arc<BridgeState>,
    client: Client,
    subscriber: Subscriber,
    arrivals: Arrivals,
    _claim: UnixDatagram,
}

impl Bridge {
    /// Returns when the bus is subscribed to. NATS need not be there.
    pub async fn start(mut config: Config, bus: Options, socket: &Path) -> anyhow::Result<Self> {
        // Sealed bodies cross as they are, whatever key the rest of the gateway has.
        let client = Client::connect(&bus.key_file("")).await?;
        if client.is_keyed() {
            warn!(
                "this bus has the original's encryption, so the bridge opens every body for NATS, and requires TLS"
            );
            config.nats.tls.required_by = Some("a bus with the original's encryption");
        }
        let claim = claim(&config, socket)?;
        let Config { policy, nats, .. } = config;
        info!("the bridge exports {}, and imports {}", policy.export, policy.import);
        let ledger = Arc::new(Ledger::default());
        let origin = getrandom::u64()? >> 16;
        let siblings = Siblings::join(socket, origin, policy.inbox_prefix.clone()).await?;
        let arrivals = Arrivals::new(Instant::now(), policy.stale_after);
        let border = Border::new(policy, origin, ledger.clone());
        let subscriber = (client.subscribe_all(border.bus_subscriptions()).await)
            .context("the bridge cannot subscribe to what it exports and to /_reply")?;
        let state = Arc::new(BridgeState {
            sieve: border.sieve(),
            outbound: Channel::new(),
            overflow: Mutex::new(Newest::new()),
            inbound: Channel::new(),
            unwritten: AtomicU64::new(0),
            unconfirmed: AtomicU64::new(0),
            siblings,
            failure: OnceLock::new(),
            ledger,
        });
        let for_thread = state.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new()
            .name("nats".into())
            .spawn(move || runtime.block_on(nats::run(&for_thread, border, &nats)))?;
        Ok(Self { state, client, subscriber, arrivals, _claim: claim })
    }

    pub fn ledger(&self) -> Arc<Ledger> {
        self.state.ledger.clone()
    }

    /// Serves until `stop`, and then passes on or counts all that is still queued.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (state, mut unsent) = (&*self.state, Vec::new());
        let mut arrivals = self.arrivals;
        let outcome = {
            let mut write = std::pin::pin!(bus::write(state, &self.client, &mut unsent));
            tokio::select! {
                () = stop => {
                    let read_to_end = async {
                        if self.subscriber.unsubscribe().await.is_ok() {
                            bus::read(state, &mut self.subscriber, &mut arrivals).await;
                        }
                        state.outbound.close();
                    };
                    let both = async { tokio::join!(read_to_end, write) };
                    let _ = tokio::time::timeout(DRAIN_TIMEOUT, both).await;
                    Ok(())
                }
                () = bus::read(state, &mut self.subscriber, &mut arrivals) => Err("its subscription has ended"),
                () = &mut write => Err(*state.failure.get_or_init(|| "its thread for NATS has ended")),
                _ = state.siblings.serve() => Err("it cannot hear the other bridges of this bus"),
                () = report(&state.ledger) => Ok(()),
            }
        };
        for delivery in unsent.iter().chain(&state.inbound.take_rest()) {
            state.ledger.lose(Direction::Import, Loss::Shutdown, 1, delivery.frame().uri);
        }
        let unwritten = state.unwritten.swap(0, Ordering::Relaxed);
        state.ledger.lose(Direction::Export, Loss::Shutdown, unwritten, b"");
        let unconfirmed = state.unconfirmed.swap(0, Ordering::Relaxed);
        state.ledger.note_unconfirmed(unconfirmed);
        ledger::warn_of_unconfirmed(unconfirmed);
        for heard in state.overflow.lock().take().iter().chain(&state.outbound.take_rest()) {
            state.lose(heard, Loss::Shutdown);
        }
        state.ledger.report_totals();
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
    let mut ticks = ticks(TICK);
    loop {
        ticks.tick().await;
        let now = Instant::now();
        ledger.report(Some(now));
        ledger.report_lag(now);
    }
}

fn ticks(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
