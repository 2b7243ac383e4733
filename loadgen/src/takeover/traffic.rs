//! The clients that stay connected through every takeover, all played by one thread.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, poll};

use crate::checker::Checker;
use crate::systems::{Endpoint, Interests, LOSS_TIMEOUT, Server};
use crate::workload::{Playback, Step, Workload, json_body};

/// The site mix's publishers come first, and then these two.
const MIX_PUBLISHERS: usize = 4;
const PILING: usize = MIX_PUBLISHERS;
pub const ONE_SHOT: usize = MIX_PUBLISHERS + 1;

/// The mix's six subscribers, its publishers, and those of the backlog and the one-shot senders.
pub const CLIENTS_MIN: usize = 6 + MIX_PUBLISHERS + 3;

/// What each further client subscribes to. One of them is in use.
const URIS_PER_CLIENT: usize = 20;

/// The most that a publisher has in flight, so that a slow host sheds nothing.
const WINDOW: u64 = 100;

/// The site mix, with further subscribers up to that many clients. The last one never reads.
pub fn workload(clients: usize) -> Workload {
    let mut workload = Workload::site_mix();
    for n in 0..clients - CLIENTS_MIN {
        let mut uris: Vec<_> = (1..URIS_PER_CLIENT)
            .map(|other| format!("/loadgen_quiet/client_{n}/{other}"))
            .collect();
        uris.push(format!("/loadgen_components/ess_{:02}/active_power_setpoint", n % 24));
        workload.subscribers.push(uris);
    }
    for uri in ["/loadgen_stopped", "/loadgen_once"] {
        let step = Step { method: "set", uri: uri.into(), body: json_body(200, 0) };
        workload.scripts.push(vec![step]);
    }
    workload.subscribers.extend([vec!["/loadgen_once".into()], vec!["/loadgen_stopped".into()]]);
    workload
}

/// What the traffic and the thread that steers it tell each other.
#[derive(Default)]
pub struct Signals {
    pub is_over: AtomicBool,
    /// The longest that a message has been overdue since this was last cleared.
    pub worst_delay_ns: AtomicU64,
    /// How many further messages the stopped subscriber is to be sent.
    pub to_pile_up: AtomicU64,
}

pub struct Traffic {
    publishers: Vec<(Box<dyn Endpoint>, Playback)>,
    subscribers: Vec<(Box<dyn Endpoint>, Checker)>,
    readable: OwnedFd,
    interval: Duration,
    started: Instant,
    pub deliveries: u64,
}

impl Traffic {
    pub fn connect(server: &dyn Server, workload: &Workload, rate: u32) -> anyhow::Result<Self> {
        let (mut subscribers, readable) = (Vec::new(), epoll::create(CreateFlags::CLOEXEC)?);
        for (index, prefixes) in workload.subscribers.iter().enumerate() {
            let endpoint = server.connect(Interests { prefixes, ..Interests::default() })?;
            subscribers.push((endpoint, Checker::new(workload, index)));
        }
        let publisher = |index| Ok((server.connect(Interests::default())?, workload.play(index)));
        let publishers = (0..ONE_SHOT).map(publisher).collect::<anyhow::Result<_>>()?;
        let (interval, started) = (Duration::from_secs(1) / rate, Instant::now());
        let traffic = Self { publishers, subscribers, readable, interval, started, deliveries: 0 };
        (0..traffic.subscribers.len() - 1).try_for_each(|index| traffic.watch(index))?;
        Ok(traffic)
    }

    /// Sends the stopped subscriber this many messages.
    pub fn pile_up(&mut self, count: u64) -> anyhow::Result<()> {
        (0..count).try_for_each(|_| self.send(PILING))
    }

    pub fn run(&mut self, signals: &Signals) -> anyhow::Result<()> {
        // By default a sleep may run 50 µs over.
        rustix::thread::set_current_timer_slack(std::num::NonZero::new(1))?;
        self.started = Instant::now();
        for turn in (0..MIX_PUBLISHERS).cycle() {
            if signals.is_over.load(Ordering::Relaxed) {
                break;
            }
            let number = self.publishers[turn].1.sent;
            while number >= self.slowest(turn).saturating_add(WINDOW) {
                ensure!(self.listen(LOSS_TIMEOUT, signals)?, "lost: nothing more came");
            }
            loop {
                let wait = self.due(turn, number).saturating_sub(self.started.elapsed());
                self.listen(wait, signals)?;
                if wait.is_zero() {
                    break;
                }
            }
            self.send(turn)?;
            self.pile_up(signals.to_pile_up.swap(0, Ordering::Relaxed))?;
        }
        Ok(())
    }

    /// Has every subscriber, the stopped one too, hear all that was sent, and says how much that was.
    pub fn finish(&mut self, one_shots: u64) -> anyhow::Result<u64> {
        self.watch(self.subscribers.len() - 1)?;
        let sent: Vec<_> =
            self.publishers.iter().map(|(_, playback)| playback.sent).chain([one_shots]).collect();
        while sent.iter().enumerate().any(|(index, &count)| self.slowest(index) < count) {
            ensure!(self.listen(LOSS_TIMEOUT, &Signals::default())?, "lost: the last did not come");
        }
        Ok(sent.iter().sum())
    }

    fn watch(&self, index: usize) -> rustix::io::Result<()> {
        let socket = self.subscribers[index].0.incoming();
        epoll::add(&self.readable, socket, EventData::new_u64(index as u64), EventFlags::IN)
    }

    fn due(&self, publisher: usize, number: u64) -> Duration {
        self.interval.mul_f64((number * MIX_PUBLISHERS as u64 + publisher as u64) as f64)
    }

    fn slowest(&self, publisher: usize) -> u64 {
        let expected = self.subscribers.iter().map(|(_, checker)| checker.expected(publisher));
        expected.min().unwrap_or(u64::MAX)
    }

    fn send(&mut self, index: usize) -> anyhow::Result<()> {
        let (endpoint, playback) = &mut self.publishers[index];
        let step = playback.advance();
        endpoint.send(step.method, &step.uri, &step.body)
    }

    /// Says whether anything came.
    fn listen(&mut self, wait: Duration, signals: &Signals) -> anyhow::Result<bool> {
        // Before Linux 5.11 epoll's own time-out is in milliseconds.
        let (wait, mut events) = (wait.try_into()?, Vec::with_capacity(self.subscribers.len()));
        rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&self.readable, PollFlags::IN)], Some(&wait))
        })?;
        epoll::wait(&self.readable, spare_capacity(&mut events), Some(&Default::default()))?;
        for index in events.iter().map(|event| event.data.u64() as usize) {
            loop {
                let (endpoint, checker) = &mut self.subscribers[index];
                let Some(body) = endpoint.receive(false)? else { break };
                let (publisher, number) = checker.check(body)?;
                self.deliveries += 1;
                if publisher < MIX_PUBLISHERS {
                    let delay = self.started.elapsed().saturating_sub(self.due(publisher, number));
                    signals.worst_delay_ns.fetch_max(delay.as_nanos() as u64, Ordering::Relaxed);
                }
            }
        }
        Ok(!events.is_empty())
    }
}
