//! One process of a soak. It prints a line when it is ready, runs until its standard input closes,
//! and then prints what it has seen. For each line of input it stops itself: a publisher in the midst
//! of sending, and a subscriber after printing what it has seen so far.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use fims_client::{Client, Error, Features, Message, Subscription};
use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::systems::bare_options;
use crate::workload::{Workload, read_stamp};

/// The site mix's subscriber to everything.
pub const WITNESS: usize = 0;

/// Each publisher sends this many messages in every control cycle.
const BURST: usize = 10;
const CYCLE: Duration = Duration::from_millis(10);

/// A stamp's number has the publisher's life above these bits.
const COUNT_BITS: u32 = 32;

/// Every subscriber also hears commands there, which expire while it is stopped.
const TIMED_URI: &str = "/soak/timed";
const TIMEOUT: Duration = Duration::from_millis(50);

/// For the way from one process's clock through the broker's to another's.
const CLOCK_SLACK: Duration = Duration::from_millis(1);

static IS_SENDING: AtomicBool = AtomicBool::new(false);
static MUST_STOP: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Publisher(usize),
    Subscriber(usize),
}

impl Role {
    fn features(self) -> Features {
        let (Self::Publisher(index) | Self::Subscriber(index)) = self;
        let batch = if index % 2 == 1 { Features::BATCH } else { Features::empty() };
        match self {
            Self::Publisher(2) => Features::LOSSLESS,
            Self::Publisher(_) => batch,
            Self::Subscriber(_) => {
                batch | Features::GAP | Features::FLUSH | Features::EXPIRY | Features::RECEIPTS
            }
        }
    }

    /// The others stay on their sockets, with batches and without.
    pub fn wants_lane(self) -> bool {
        !matches!(self, Self::Publisher(1) | Self::Subscriber(1 | 4))
    }

    pub fn is_lossless(self) -> bool {
        self.features().contains(Features::LOSSLESS)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    /// Messages by publisher and life.
    pub by_sender: BTreeMap<u64, u64>,
    pub timed_commands: u64,
    pub told_shed: u64,
    pub told_expired: u64,
}

impl Seen {
    pub fn messages(&self) -> u64 {
        self.by_sender.values().sum::<u64>() + self.timed_commands
    }
}

/// Sends a command whose body says when it expires.
pub fn send_timed_command(client: &Client) -> Result<(), Error> {
    let deadline = Instant::now() + TIMEOUT;
    let body = (monotonic() + TIMEOUT + CLOCK_SLACK).as_micros().to_string();
    client.send(&Message::new("set", TIMED_URI).body(&body).deadline(deadline))
}

fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

#[derive(clap::Args)]
pub struct SoakClient {
    #[arg(id = "broker")]
    socket: PathBuf,
    role: String,
    life: u64,
}

pub fn run_client(SoakClient { socket, role, life }: &SoakClient) -> anyhow::Result<()> {
    // A stopped client would otherwise outlive an interrupted soak.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let role: Role = serde_json::from_str(role)?;
    // An answer may be awaited across being stopped.
    let options =
        bare_options(&format!("{role:?}")).socket(socket).answer_timeout(Duration::from_secs(3600));
    let mut client = options.features(role.features()).lane(role.wants_lane()).connect()?;
    let mix = Workload::site_mix();
    if let Role::Subscriber(index) = role {
        let uris = mix.subscribers[index].iter().map(Subscription::to);
        client.subscribe(uris.chain([Subscription::to(TIMED_URI)]))?;
    }
    println!("ready");
    let input = std::thread::spawn(move || {
        std::io::stdin().lines().try_for_each(|_| {
            if let Role::Subscriber(_) = role {
                MUST_STOP.store(true, Ordering::Relaxed);
                return Ok(());
            }
            while !IS_SENDING.load(Ordering::Relaxed) {
                std::thread::yield_now();
            }
            kill_process(getpid(), Signal::STOP)
        })
    });
    let is_over = || input.is_finished();
    let seen = match role {
        Role::Publisher(index) => publish(&client, index, *life, is_over),
        Role::Subscriber(index) => listen(&mut client, index == WITNESS, is_over),
    }?;
    println!("{}", serde_json::to_string(&seen)?);
    Ok(())
}

fn sender_key(publisher: usize, life: u64) -> u64 {
    life << 8 | publisher as u64
}

fn publish(
    client: &Client,
    index: usize,
    life: u64,
    is_over: impl Fn() -> bool,
) -> anyhow::Result<Seen> {
    let mut batch = client.sender().batch();
    let mut script = Workload::site_mix().play(index);
    script.sent = life << COUNT_BITS;
    while !is_over() {
        IS_SENDING.store(true, Ordering::Relaxed);
        for _ in 0..BURST {
            batch.send(&script.advance().message())?;
            // Lets the thread that stops this one find it sending, even on a single core.
            std::thread::yield_now();
        }
        batch.flush()?;
        IS_SENDING.store(false, Ordering::Relaxed);
        std::thread::sleep(CYCLE);
    }
    let count = script.sent - (life << COUNT_BITS);
    Ok(Seen { by_sender: [(sender_key(index, life), count)].into(), ..Seen::default() })
}

fn listen(
    client: &mut Client,
    is_witness: bool,
    is_over: impl Fn() -> bool,
) -> anyhow::Result<Seen> {
    let mut seen = Seen::default();
    let mut next_counts = BTreeMap::new();
    let mut is_draining = false;
    // One that is restarted in mid-traffic never finds the bus quiet, so it drains only so much.
    let mut drain_budget = 100_000;
    while drain_budget > 0 {
        if !is_draining && is_over() {
            client.flush()?;
            is_draining = true;
        }
        drain_budget -= u32::from(is_draining);
        if MUST_STOP.load(Ordering::Relaxed) {
            println!("{}", serde_json::to_string(&seen)?);
            kill_process(getpid(), Signal::STOP)?;
            bail!("it was to be killed");
        }
        let asked_at = monotonic();
        match client.receive(Some(if is_draining { Duration::ZERO } else { CYCLE })) {
            Ok(frame) if frame.uri == TIMED_URI.as_bytes() => {
                let deadline = Duration::from_micros(str::from_utf8(frame.body)?.parse()?);
                ensure!(asked_at < deadline, "a command came {:?} late", asked_at - deadline);
                seen.timed_commands += 1;
            }
            Ok(frame) => {
                let (publisher, number) = read_stamp(frame.body).context("a body has no stamp")?;
                let (sender, count) =
                    (sender_key(publisher, number >> COUNT_BITS), u64::from(number as u32));
                let due = next_counts.insert(sender, count + 1).unwrap_or(0);
                ensure!(
                    count == due || count > due && !is_witness,
                    "message {count} of {sender:x} came when {due} was due"
                );
                *seen.by_sender.entry(sender).or_default() += 1;
            }
            Err(Error::Expired { count }) => seen.told_expired += count,
            Err(Error::Gap { shed }) => seen.told_shed += shed,
            Err(Error::TimedOut) if is_draining => break,
            Err(Error::TimedOut) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(seen)
}
