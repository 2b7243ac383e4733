//! Publishers to subscribers.
//!
//! One thread plays all the clients of a set, so the load wastes nothing on switching between
//! them, and a publisher knows how far its slowest subscriber has come without any system having
//! to carry acknowledgements. At a fixed rate latency counts from when a message was due, so a
//! stall is charged to every message that it delayed.

use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use hdrhistogram::Histogram;
use rustix::event::{PollFd, PollFlags, poll};

use super::{Load, Method, Tally, latency_histogram};
use crate::checker::Checker;
use crate::cpus;
use crate::systems::{Endpoint, Interests, LOSS_TIMEOUT, Server};
use crate::workload::{Playback, Workload};

/// At full speed, one message in this many is timed. It is prime, to meet every step of a script.
const TIMED_EVERY: u64 = 61;

/// Each client has a turn of this fraction of the window, so that the server is never left dry.
const TURNS_PER_WINDOW: u64 = 16;

#[derive(Clone, Copy)]
pub enum Pace {
    FullSpeed,
    PerSecond(u64),
}

struct Publisher {
    endpoint: Box<dyn Endpoint>,
    playback: Playback,
    /// When the timed messages in flight were sent.
    sent_at: Vec<Duration>,
}

struct Subscriber {
    endpoint: Box<dyn Endpoint>,
    checker: Checker,
    may_have_more: bool,
}

/// The publishers and subscribers of one workload.
struct ClientSet {
    publishers: Vec<Publisher>,
    subscribers: Vec<Subscriber>,
    pace: Pace,
    window: u64,
    method: Method,
    is_busy_polling: bool,
    /// At full speed through lanes the load never sleeps, and so needs no descriptors.
    only_looks: bool,
    started: Instant,
    deliveries: u64,
    latency_ns: Histogram<u64>,
}

/// Each workload gets a thread of its own.
pub fn prepare(
    server: &dyn Server,
    workloads: Vec<Workload>,
    pace: Pace,
    method: Method,
) -> anyhow::Result<Load> {
    let sets =
        workloads.into_iter().map(|workload| ClientSet::connect(server, workload, pace, method));
    let mut sets = sets.collect::<anyhow::Result<Vec<_>>>()?;
    Ok(Box::new(move || {
        std::thread::scope(|scope| {
            let threads: Vec<_> = sets.iter_mut().map(|set| scope.spawn(|| set.run())).collect();
            let mut all = Tally {
                per_second: 0.0,
                operations: 0,
                load_cpu: Duration::ZERO,
                latency_ns: latency_histogram(),
            };
            for thread in threads {
                let one = thread.join().map_err(|_| anyhow!("the load panicked"))??;
                all.per_second += one.per_second;
                all.operations += one.operations;
                all.load_cpu += one.load_cpu;
                all.latency_ns += one.latency_ns;
            }
            Ok(all)
        })
    }))
}

impl ClientSet {
    fn connect(
        server: &dyn Server,
        workload: Workload,
        pace: Pace,
        method: Method,
    ) -> anyhow::Result<Self> {
        let window = method.window(workload.mean_body_bytes());
        let (mut subscribers, mut publishers) = (Vec::new(), Vec::new());
        for (index, prefixes) in workload.subscribers.iter().enumerate() {
            let uris = &workload.uris_heard_by(index);
            let endpoint = server.connect(Interests { prefixes, uris, is_for_replies: false })?;
            let checker = Checker::new(&workload, index);
            subscribers.push(Subscriber { endpoint, checker, may_have_more: false });
        }
        for index in 0..workload.scripts.len() {
            let endpoint = server.connect(Interests::default())?;
            let sent_at = vec![Duration::ZERO; (window / TIMED_EVERY) as usize + 2];
            publishers.push(Publisher { endpoint, playback: workload.play(index), sent_at });
        }
        Ok(Self {
            publishers,
            subscribers,
            pace,
            window,
            method,
            is_busy_polling: server.has_busy_polling_clients(),
            only_looks: server.has_lanes() && matches!(pace, Pace::FullSpeed),
            started: Instant::now(),
            deliveries: 0,
            latency_ns: latency_histogram(),
        })
    }

    fn run(&mut self) -> anyhow::Result<Tally> {
        // By default a sleep may run 50 µs over, which would count as latency.
        rustix::thread::set_current_timer_slack(std::num::NonZero::new(1))?;
        self.started = Instant::now();
        let warm_up = self.method.warm_up();
        self.run_until(true, |set| set.started.elapsed() >= warm_up)?;
        let (deliveries_before, since) = (self.deliveries, Instant::now());
        self.run_until(true, |set| since.elapsed() >= set.method.duration)?;
        let per_second =
            (self.deliveries - deliveries_before) as f64 / since.elapsed().as_secs_f64();
        self.run_until(false, |set| {
            (0..set.publishers.len()).all(|index| set.in_flight(index) == 0)
        })?;
        let (operations, latency_ns) = (self.deliveries, self.latency_ns.clone());
        Ok(Tally { per_second, operations, load_cpu: cpus::thread_time(), latency_ns })
    }

    fn run_until(
        &mut self,
        is_sending: bool,
        is_over: impl Fn(&Self) -> bool,
    ) -> anyhow::Result<()> {
        let mut last_progress = Instant::now();
        while !is_over(self) {
            let has_sent = is_sending && self.publish()?;
            if !has_sent || matches!(self.pace, Pace::PerSecond(_)) {
                self.publishers.iter_mut().try_for_each(|publisher| publisher.endpoint.flush())?;
            }
            if !self.subscribers.iter().all(|subscriber| subscriber.may_have_more) {
                let is_busy = has_sent
                    || self.is_busy_polling
                    || self.subscribers.iter().any(|one| one.may_have_more);
                self.wait(if is_busy {
                    Duration::ZERO
                } else {
                    self.time_to_next_message(is_sending)
                })?;
            }
            if self.listen()? || has_sent {
                last_progress = Instant::now();
            }
            ensure!(
                last_progress.elapsed() < LOSS_TIMEOUT,
                "lost: nothing more came after {} deliveries",
                self.deliveries
            );
        }
        Ok(())
    }

    fn turn(&self) -> u64 {
        self.window.div_ceil(TURNS_PER_WINDOW)
    }

    fn in_flight(&self, publisher: usize) -> u64 {
        let slowest =
            self.subscribers.iter().map(|subscriber| subscriber.checker.expected(publisher)).min();
        self.publishers[publisher].playback.sent.saturating_sub(slowest.unwrap_or(u64::MAX))
    }

    fn time_to_next_message(&self, is_sending: bool) -> Duration {
        match self.pace {
            Pace::PerSecond(rate) if is_sending && self.in_flight(0) < self.window => {
                due(self.publishers[0].playback.sent, rate).saturating_sub(self.started.elapsed())
            }
            _ => LOSS_TIMEOUT,
        }
    }

    /// Gives each publisher a turn, and says whether any sent.
    fn publish(&mut self) -> anyhow::Result<bool> {
        let mut has_sent = false;
        for index in 0..self.publishers.len() {
            let (room, turn) = (self.window - self.in_flight(index), self.turn());
            let publisher = &mut self.publishers[index];
            let count = match self.pace {
                Pace::FullSpeed if room < turn => 0,
                Pace::FullSpeed => turn,
                Pace::PerSecond(rate) => {
                    let now = self.started.elapsed();
                    (0..room.min(turn))
                        .take_while(|ahead| due(publisher.playback.sent + ahead, rate) <= now)
                        .count() as u64
                }
            };
            for _ in 0..count {
                publisher.send_next(self.started)?;
                has_sent = true;
            }
        }
        Ok(has_sent)
    }

    fn wait(&mut self, timeout: Duration) -> anyhow::Result<()> {
        if self.only_looks {
            self.subscribers.iter_mut().for_each(|subscriber| subscriber.may_have_more = true);
            return Ok(());
        }
        let sockets = self.subscribers.iter().map(|subscriber| subscriber.endpoint.incoming());
        let mut polled: Vec<_> =
            sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
        let timeout = timeout.try_into()?;
        rustix::io::retry_on_intr(|| poll(&mut polled, Some(&timeout)))?;
        let ready: Vec<bool> = polled.iter().map(|socket| !socket.revents().is_empty()).collect();
        self.subscribers.iter_mut().zip(ready).for_each(|(one, ready)| one.may_have_more |= ready);
        Ok(())
    }

    /// Gives each subscriber a turn, and says whether any received.
    fn listen(&mut self) -> anyhow::Result<bool> {
        let (deliveries_before, warm_up) = (self.deliveries, self.method.warm_up());
        let turn = self.turn() * self.publishers.len() as u64;
        for subscriber in self.subscribers.iter_mut().filter(|subscriber| subscriber.may_have_more)
        {
            for _ in 0..turn {
                let Some((from, number)) =
                    subscriber.endpoint.check_next(&mut subscriber.checker)?
                else {
                    subscriber.may_have_more = false;
                    break;
                };
                self.deliveries += 1;
                let sent_at = match self.pace {
                    Pace::PerSecond(rate) => Some(due(number, rate)),
                    Pace::FullSpeed => self.publishers[from].timing(number).copied(),
                };
                if let Some(sent_at) = sent_at.filter(|&sent_at| sent_at >= warm_up) {
                    self.latency_ns.saturating_record(
                        self.started.elapsed().saturating_sub(sent_at).as_nanos() as u64,
                    );
                }
            }
        }
        Ok(self.deliveries > deliveries_before)
    }
}

impl Publisher {
    #[inline]
    fn timing(&mut self, number: u64) -> Option<&mut Duration> {
        number.is_multiple_of(TIMED_EVERY).then(|| {
            let index = (number / TIMED_EVERY) as usize % self.sent_at.len();
            &mut self.sent_at[index]
        })
    }

    #[inline]
    fn send_next(&mut self, started: Instant) -> anyhow::Result<()> {
        if let Some(sent_at) = self.timing(self.playback.sent) {
            *sent_at = started.elapsed();
        }
        let step = self.playback.advance();
        self.endpoint.send(step.method, &step.uri, &step.body)
    }
}

fn due(number: u64, messages_per_second: u64) -> Duration {
    Duration::from_secs_f64(number as f64 / messages_per_second as f64)
}
