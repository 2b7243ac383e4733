//! iceoryx2, as its own benchmark uses it: byte slices on loan, no history, and a polling thread at
//! each end, each on a core of its own. Nothing may be lost here, so the publisher keeps to the
//! same window as all others.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe;

use super::{Method, Scenario, Tally, exchange, latency_histogram};
use crate::checker::Checker;
use crate::cpus;
use crate::systems::LOSS_TIMEOUT;
use crate::workload::{Workload, json_body, stamp};

type Topic = publish_subscribe::PortFactory<ipc::Service, [u8], ()>;

/// What the two threads share.
#[derive(Default)]
struct Run {
    config: Config,
    is_listening: AtomicBool,
    is_over: AtomicBool,
    /// How many messages every subscriber has had.
    heard: AtomicU64,
}

pub fn run(scenario: Scenario, method: Method) -> anyhow::Result<Tally> {
    set_log_level(LogLevel::Error);
    let (mut run, folder) = (Run::default(), tempfile::tempdir()?);
    // Apart from any iceoryx2 programs on this host.
    run.config.global.set_root_path(&Path::new(folder.path().as_os_str().as_encoded_bytes())?);
    run.config.global.prefix = FileName::new(format!("fims{:x}_", fastrand::u64(..)).as_bytes())?;
    match scenario {
        Scenario::Throughput { body_bytes, subscribers, .. } => {
            let shape = (method.window(body_bytes) as usize, subscribers);
            run.on_two_cores(
                |node| run.listen(&topic(node, "there", shape)?, body_bytes, subscribers),
                |node| run.publish(&topic(node, "there", shape)?, body_bytes, subscribers, method),
            )
        }
        Scenario::RoundTrip { body_bytes } => {
            let topics = |node: &_| {
                anyhow::Ok([topic(node, "there", (1, 1))?, topic(node, "back", (1, 1))?])
            };
            run.on_two_cores(
                |node| run.respond(&topics(node)?, body_bytes),
                |node| call(&topics(node)?, body_bytes, method),
            )
        }
        _ => bail!("iceoryx2 cannot run this scenario"),
    }
}

impl Run {
    fn on_two_cores(
        &self,
        far: impl FnOnce(&Node<ipc::Service>) -> anyhow::Result<()> + Send,
        near: impl FnOnce(&Node<ipc::Service>) -> anyhow::Result<Tally>,
    ) -> anyhow::Result<Tally> {
        let (far_cpus, near_cpus) = cpus::divide(1)?;
        let node = || {
            let builder = NodeBuilder::new().config(&self.config);
            builder.signal_handling_mode(SignalHandlingMode::Disabled).create::<ipc::Service>()
        };
        std::thread::scope(|scope| {
            let far = scope.spawn(|| cpus::confined_to(&far_cpus, || far(&node()?)));
            while !self.is_listening.load(Ordering::Acquire) && !far.is_finished() {
                std::thread::yield_now();
            }
            let tally = cpus::confined_to(&near_cpus, || near(&node()?));
            self.is_over.store(true, Ordering::Relaxed);
            far.join().map_err(|_| anyhow!("the far end panicked"))?.and(tally)
        })
    }

    fn listen(&self, topic: &Topic, body_bytes: usize, count: usize) -> anyhow::Result<()> {
        let workload = Workload::fan_out(body_bytes, 1, count);
        let one = |index| anyhow::Ok((subscriber(topic)?, Checker::new(&workload, index)));
        let mut subscribers = (0..count).map(one).collect::<anyhow::Result<Vec<_>>>()?;
        self.is_listening.store(true, Ordering::Release);
        while !self.is_over.load(Ordering::Relaxed) {
            for (subscriber, checker) in &mut subscribers {
                for _ in 0..64 {
                    let Some(sample) = subscriber.receive()? else { break };
                    checker.check(sample.payload())?;
                }
            }
            let slowest = subscribers.iter().map(|(_, checker)| checker.expected(0)).min();
            self.heard.store(slowest.unwrap_or(0), Ordering::Relaxed);
        }
        Ok(())
    }

    fn publish(
        &self,
        topic: &Topic,
        body_bytes: usize,
        subscribers: usize,
        method: Method,
    ) -> anyhow::Result<Tally> {
        let (publisher, mut body) = (publisher(topic, body_bytes)?, json_body(body_bytes, 0));
        let (mut sent, cpu_before) = (0, cpus::thread_time());
        let mut run_for = |duration: Duration| {
            let (started, before) = (Instant::now(), self.heard.load(Ordering::Relaxed));
            while started.elapsed() < duration {
                let end = self.heard.load(Ordering::Relaxed) + method.window(body_bytes);
                for _ in 0..end.saturating_sub(sent).min(64) {
                    stamp(&mut body, 0, sent);
                    send(&publisher, &body)?;
                    sent += 1;
                }
            }
            let heard = self.heard.load(Ordering::Relaxed) - before;
            anyhow::Ok((heard * subscribers as u64) as f64 / started.elapsed().as_secs_f64())
        };
        run_for(method.warm_up())?;
        let (per_second, ended) = (run_for(method.duration)?, Instant::now());
        while self.heard.load(Ordering::Relaxed) < sent {
            ensure!(ended.elapsed() < LOSS_TIMEOUT, "lost: the last messages did not come");
        }
        let (operations, load_cpu) = (sent * subscribers as u64, cpus::thread_time() - cpu_before);
        Ok(Tally { per_second, operations, load_cpu, latency_ns: latency_histogram() })
    }

    fn respond(&self, [there, back]: &[Topic; 2], body_bytes: usize) -> anyhow::Result<()> {
        let (requests, replies) = (subscriber(there)?, publisher(back, body_bytes)?);
        self.is_listening.store(true, Ordering::Release);
        while !self.is_over.load(Ordering::Relaxed) {
            requests.receive()?.map(|request| send(&replies, request.payload())).transpose()?;
        }
        Ok(())
    }
}

fn call([there, back]: &[Topic; 2], body_bytes: usize, method: Method) -> anyhow::Result<Tally> {
    let (replies, requests) = (subscriber(back)?, publisher(there, body_bytes)?);
    let mut body = json_body(body_bytes, 0);
    exchange::repeat(method, |number| {
        stamp(&mut body, 0, number);
        send(&requests, &body)?;
        // Several seconds' worth, without a clock in the loop.
        for _ in 0..1 << 27 {
            if let Some(reply) = replies.receive()? {
                ensure!(reply.payload() == body, "a reply differs from its request");
                return Ok(());
            }
        }
        bail!("a request or its reply was lost")
    })
}

fn topic(
    node: &Node<ipc::Service>,
    name: &str,
    (queue, subscribers): (usize, usize),
) -> anyhow::Result<Topic> {
    let builder = node.service_builder(&name.try_into()?).publish_subscribe::<[u8]>();
    let builder = builder.max_publishers(1).max_subscribers(subscribers).history_size(0);
    Ok(builder.subscriber_max_buffer_size(queue).enable_safe_overflow(false).open_or_create()?)
}

fn subscriber(topic: &Topic) -> anyhow::Result<Subscriber<ipc::Service, [u8], ()>> {
    Ok(topic.subscriber_builder().create()?)
}

fn publisher(topic: &Topic, bytes: usize) -> anyhow::Result<Publisher<ipc::Service, [u8], ()>> {
    Ok(topic.publisher_builder().initial_max_slice_len(bytes).create()?)
}

fn send(publisher: &Publisher<ipc::Service, [u8], ()>, body: &[u8]) -> anyhow::Result<()> {
    publisher.loan_slice_uninit(body.len())?.write_from_slice(body).send()?;
    Ok(())
}
