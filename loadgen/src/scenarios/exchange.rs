//! Scenarios with one operation in flight: a request and its reply, or a subscription and its answer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{anyhow, ensure};

use super::{Load, Method, Table, Tally, latency_histogram};
use crate::cpus;
use crate::systems::{Endpoint, Interests, LOSS_TIMEOUT, Server};
use crate::workload::{json_body, stamp};

const REQUESTS: &str = "/loadgen/request";
const REPLIES: &str = "/loadgen/reply";

pub fn round_trips(server: &dyn Server, body_bytes: usize, method: Method) -> anyhow::Result<Load> {
    let connect = |uri: &str| {
        server.connect(Interests {
            prefixes: &[uri.to_owned()],
            uris: &[uri],
            is_for_replies: uri == REPLIES,
        })
    };
    let (mut caller, mut responder) = (connect(REPLIES)?, connect(REQUESTS)?);
    let mut body = json_body(body_bytes, 0);
    // The broker has one core to poll on, and this thread the other.
    if server.has_lanes() && server.has_busy_polling_clients() {
        return Ok(Box::new(move || {
            let mut reply = Vec::new();
            repeat(method, |number| {
                stamp(&mut body, 0, number);
                call(&mut *caller, &body, || respond(&mut *responder, &mut reply))
            })
        }));
    }
    Ok(Box::new(move || {
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let responding = scope.spawn(|| {
                let mut reply = Vec::new();
                while !is_over.load(Ordering::Relaxed) {
                    respond(&mut *responder, &mut reply)?;
                }
                anyhow::Ok(cpus::thread_time())
            });
            let tally = repeat(method, |number| {
                stamp(&mut body, 0, number);
                call(&mut *caller, &body, || Ok(()))
            });
            is_over.store(true, Ordering::Relaxed);
            // Spares the responder its time-out.
            let _ = caller.send("get", REQUESTS, &body).and_then(|()| caller.flush());
            let responder_cpu =
                responding.join().map_err(|_| anyhow!("the responder panicked"))??;
            tally.map(|tally| Tally { load_cpu: tally.load_cpu + responder_cpu, ..tally })
        })
    }))
}

/// Each replaces the connection's one subscription with a URI that is new to the table.
pub fn subscriptions(server: &dyn Server, table: Table, method: Method) -> anyhow::Result<Load> {
    let rest_of_table =
        server.connect(Interests { prefixes: &table.uris(0), ..Interests::default() })?;
    let mut client = server.connect(Interests::default())?;
    Ok(Box::new(move || {
        let _connected = rest_of_table;
        repeat(method, |number| {
            client.resubscribe(&[table.uri(table.subscriptions + number as usize)])
        })
    }))
}

pub fn repeat(
    method: Method,
    mut operation: impl FnMut(u64) -> anyhow::Result<()>,
) -> anyhow::Result<Tally> {
    let mut latency_ns = latency_histogram();
    let cpu_before = cpus::thread_time();
    let (mut now, mut operations) = (Instant::now(), 0);
    let mut run_for = |duration, record: &mut dyn FnMut(u64)| {
        let started = now;
        while now - started < duration {
            operation(operations)?;
            operations += 1;
            let before = std::mem::replace(&mut now, Instant::now());
            record((now - before).as_nanos() as u64);
        }
        anyhow::Ok(now - started)
    };
    run_for(method.warm_up(), &mut |_| {})?;
    let elapsed = run_for(method.duration, &mut |nanos| latency_ns.saturating_record(nanos))?;
    let per_second = latency_ns.len() as f64 / elapsed.as_secs_f64();
    Ok(Tally { per_second, operations, load_cpu: cpus::thread_time() - cpu_before, latency_ns })
}

fn call(
    caller: &mut dyn Endpoint,
    body: &[u8],
    meanwhile: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    caller.send("get", REQUESTS, body)?;
    caller.flush()?;
    let sent_at = Instant::now();
    meanwhile()?;
    loop {
        if let Some(reply) = caller.receive(true)? {
            ensure!(reply == body, "a reply differs from its request");
            return Ok(());
        }
        ensure!(sent_at.elapsed() < LOSS_TIMEOUT, "a request or its reply was lost");
    }
}

fn respond(responder: &mut dyn Endpoint, reply: &mut Vec<u8>) -> anyhow::Result<()> {
    if let Some(request) = responder.receive(true)? {
        request.clone_into(reply);
        responder.send("set", REPLIES, reply)?;
        responder.flush()?;
    }
    Ok(())
}
