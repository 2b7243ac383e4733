//! Publishers to subscribers, a thread for each, as separate programs would be.
//!
//! A publisher stays within a window of its slowest subscriber, which it learns through shared
//! memory so that no system carries acknowledgements. At a fixed rate there is no window, and
//! latency counts from when a message was due, so a stall is charged to all that it delayed.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use crossbeam_utils::CachePadded;
use hdrhistogram::Histogram;

use super::checker::Checker;
use super::{LOSS_TIMEOUT, Load, Method, Tally, latency_histogram};
use crate::cpus;
use crate::systems::{Endpoint, Interests, Server};
use crate::workload::{Step, Workload, stamp};

/// At full speed, one message in this many is timed. It is prime, to meet every step of a script.
const TIMED_EVERY: u64 = 61;

/// Covers a wake-up that the relaxed counters let slip.
const PARK_TIMEOUT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Pace {
    Window,
    PerSecond(u64),
}

struct PublisherBoard {
    thread: OnceLock<Thread>,
    /// It is parked until every subscriber has come this far.
    wake_at: AtomicU64,
    /// How many it will send in all, once it knows.
    total: AtomicU64,
    sent_at_ns: Vec<AtomicU64>,
}

struct SubscriberBoard {
    deliveries: CachePadded<AtomicU64>,
    /// The next number due from each publisher.
    expected: Vec<CachePadded<AtomicU64>>,
}

/// What the threads of one round share.
struct Board {
    publishers: Vec<PublisherBoard>,
    subscribers: Vec<SubscriberBoard>,
    pace: Pace,
    window: u64,
    started: Instant,
    warm_up: Duration,
    is_ending: AtomicBool,
    has_failed: AtomicBool,
}

pub fn prepare(
    server: &dyn Server,
    workload: Workload,
    pace: Pace,
    method: Method,
) -> anyhow::Result<Load> {
    let subscribe = |(index, prefixes): (usize, &Vec<String>)| {
        let endpoint =
            server.connect(Interests { prefixes, uris: &workload.uris_heard_by(index) })?;
        Ok((endpoint, Checker::new(&workload, index)))
    };
    let subscribers = workload
        .subscribers
        .iter()
        .enumerate()
        .map(subscribe)
        .collect::<anyhow::Result<Vec<_>>>()?;
    let window =
        method.window_messages.min(method.window_bytes / workload.mean_body_bytes()).max(1) as u64;
    let publishers = workload
        .scripts
        .into_iter()
        .map(|script| Ok((server.connect(Interests::default())?, script)));
    let publishers = publishers.collect::<anyhow::Result<Vec<_>>>()?;
    Ok(Box::new(move || run(publishers, subscribers, pace, window, method)))
}

fn run(
    mut publishers: Vec<(Box<dyn Endpoint>, Vec<Step>)>,
    mut subscribers: Vec<(Box<dyn Endpoint>, Checker)>,
    pace: Pace,
    window: u64,
    method: Method,
) -> anyhow::Result<Tally> {
    let publisher_board = |_| PublisherBoard {
        thread: OnceLock::new(),
        wake_at: u64::MAX.into(),
        total: u64::MAX.into(),
        sent_at_ns: (0..window / TIMED_EVERY + 2).map(|_| 0.into()).collect(),
    };
    let subscriber_board = |(_, checker): &(_, Checker)| SubscriberBoard {
        deliveries: CachePadded::default(),
        expected: (0..publishers.len())
            .map(|from| AtomicU64::new(checker.expected(from)).into())
            .collect(),
    };
    let board = &Board {
        publishers: (0..publishers.len()).map(publisher_board).collect(),
        subscribers: subscribers.iter().map(subscriber_board).collect(),
        pace,
        window,
        started: Instant::now(),
        warm_up: method.warm_up(),
        is_ending: false.into(),
        has_failed: false.into(),
    };
    thread::scope(|scope| {
        let listening = subscribers.iter_mut().enumerate().map(|(index, (endpoint, checker))| {
            scope.spawn(move || board.finish(board.listen(index, &mut **endpoint, checker)))
        });
        let publishing = publishers.iter_mut().enumerate().map(|(index, (endpoint, script))| {
            scope.spawn(move || {
                board.finish(
                    board.publish(index, &mut **endpoint, script).map(|()| latency_histogram()),
                )
            })
        });
        let threads: Vec<_> = listening.chain(publishing).collect();

        thread::sleep(method.warm_up());
        let (before, measuring_since) = (board.deliveries(), Instant::now());
        thread::sleep(method.duration);
        let per_second =
            (board.deliveries() - before) as f64 / measuring_since.elapsed().as_secs_f64();
        board.is_ending.store(true, Relaxed);

        let mut tally = Tally {
            per_second,
            operations: 0,
            load_cpu: Duration::ZERO,
            latency_ns: latency_histogram(),
        };
        for thread in threads {
            let (latency_ns, cpu) = thread.join().map_err(|_| anyhow!("a client panicked"))??;
            tally.latency_ns += latency_ns;
            tally.load_cpu += cpu;
        }
        Ok(Tally { operations: board.deliveries(), ..tally })
    })
}

impl Board {
    fn deliveries(&self) -> u64 {
        self.subscribers.iter().map(|subscriber| subscriber.deliveries.load(Relaxed)).sum()
    }

    fn slowest(&self, publisher: usize) -> u64 {
        self.subscribers
            .iter()
            .map(|subscriber| subscriber.expected[publisher].load(Relaxed))
            .min()
            .unwrap_or(0)
    }

    fn finish<T>(&self, outcome: anyhow::Result<T>) -> anyhow::Result<(T, Duration)> {
        self.has_failed.fetch_or(outcome.is_err(), Relaxed);
        Ok((outcome?, cpus::thread_time()))
    }

    fn sent_at_ns(&self, publisher: usize, number: u64) -> &AtomicU64 {
        let times = &self.publishers[publisher].sent_at_ns;
        &times[(number / TIMED_EVERY) as usize % times.len()]
    }

    fn publish(
        &self,
        index: usize,
        endpoint: &mut dyn Endpoint,
        script: &mut [Step],
    ) -> anyhow::Result<()> {
        let own = &self.publishers[index];
        own.thread.get_or_init(thread::current);
        // By default a sleep may run 50 µs over, which would count as latency.
        rustix::thread::set_current_timer_slack(std::num::NonZero::new(1))?;
        let (mut number, mut allowed) = (0, 0);
        while own.total.load(Relaxed) == u64::MAX {
            if self.is_ending.load(Relaxed) {
                // One more pass, so that each subscriber hears something after the total is known.
                own.total.store(number + script.len() as u64, Relaxed);
            }
            for step in &mut *script {
                match self.pace {
                    Pace::PerSecond(rate) => {
                        let early_by = due(number, rate).saturating_sub(self.started.elapsed());
                        if !early_by.is_zero() {
                            endpoint.flush()?;
                            thread::sleep(early_by);
                        }
                    }
                    Pace::Window => {
                        if number >= allowed {
                            let Some(further) = self.wait_for_room(index, endpoint, number)? else {
                                return Ok(());
                            };
                            allowed = further;
                        }
                        if number.is_multiple_of(TIMED_EVERY) {
                            self.sent_at_ns(index, number)
                                .store(self.started.elapsed().as_nanos() as u64, Relaxed);
                        }
                    }
                }
                stamp(&mut step.body, index, number);
                endpoint.send(step.method, &step.uri, &step.body)?;
                number += 1;
            }
        }
        endpoint.flush()
    }

    /// Gives the number up to which the publisher may now send, or `None` if the round has failed.
    fn wait_for_room(
        &self,
        index: usize,
        endpoint: &mut dyn Endpoint,
        number: u64,
    ) -> anyhow::Result<Option<u64>> {
        let half_emptied = number.saturating_sub(self.window / 2);
        if self.slowest(index) < half_emptied {
            endpoint.flush()?;
            let wake_at = &self.publishers[index].wake_at;
            wake_at.store(half_emptied, Relaxed);
            while self.slowest(index) < half_emptied {
                if self.has_failed.load(Relaxed) {
                    return Ok(None);
                }
                thread::park_timeout(PARK_TIMEOUT);
            }
            wake_at.store(u64::MAX, Relaxed);
        }
        Ok(Some(self.slowest(index).min(number) + self.window))
    }

    fn listen(
        &self,
        index: usize,
        endpoint: &mut dyn Endpoint,
        checker: &mut Checker,
    ) -> anyhow::Result<Histogram<u64>> {
        let own = &self.subscribers[index];
        let mut latency_ns = latency_histogram();
        let (mut deliveries, mut silent_since) = (0, None);
        let has_all = |checker: &Checker| {
            let mut totals =
                self.publishers.iter().map(|publisher| publisher.total.load(Relaxed)).enumerate();
            totals.all(|(from, total)| checker.expected(from) >= total)
        };
        while !(self.is_ending.load(Relaxed) && has_all(checker) || self.has_failed.load(Relaxed)) {
            let Some(body) = endpoint.receive()? else {
                let silence = silent_since.get_or_insert_with(Instant::now).elapsed();
                ensure!(
                    silence < LOSS_TIMEOUT,
                    "lost: subscriber {index} waited in vain after {deliveries} messages"
                );
                continue;
            };
            let (from, number) = checker.check(body)?;
            let sent = match self.pace {
                Pace::PerSecond(rate) => Some(due(number, rate)),
                Pace::Window => number
                    .is_multiple_of(TIMED_EVERY)
                    .then(|| Duration::from_nanos(self.sent_at_ns(from, number).load(Relaxed))),
            };
            if let Some(sent) = sent.filter(|&sent| sent >= self.warm_up) {
                latency_ns.saturating_record(
                    self.started.elapsed().saturating_sub(sent).as_nanos() as u64,
                );
            }
            (deliveries, silent_since) = (deliveries + 1, None);
            own.deliveries.store(deliveries, Relaxed);
            own.expected[from].store(checker.expected(from), Relaxed);
            let publisher = &self.publishers[from];
            let wake_at = publisher.wake_at.load(Relaxed);
            if (number + 1..=checker.expected(from)).contains(&wake_at)
                && self.slowest(from) >= wake_at
            {
                publisher.thread.get().map(Thread::unpark);
            }
        }
        Ok(latency_ns)
    }
}

fn due(number: u64, messages_per_second: u64) -> Duration {
    Duration::from_secs_f64(number as f64 / messages_per_second as f64)
}
