//! One client's process. It leaves every option at its default, and sends one message at a time.
//!
//! It prints a line when it is ready, starts when it is sent one, prints its figures, and exits when
//! its standard input closes.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fims_client::{Client, Message};
use nix::time::ClockId;
use serde::{Deserialize, Serialize};

use crate::checker::Checker;
use crate::scenarios::{Method, SMALL_BODY_BYTES};
use crate::systems::LOSS_TIMEOUT;
use crate::workload::{Workload, json_body, stamp};

const DATA: &str = "/loadgen";
const ACKNOWLEDGEMENTS: &str = "/loadgen_heard";
const ACKNOWLEDGEMENTS_PER_WINDOW: u64 = 4;

/// A sender's last message has this method.
const END: &str = "del";

pub const PUBS_PER_TICK: u64 = 100;
pub const TICK: Duration = Duration::from_millis(10);
pub const TICK_BODY_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Role {
    /// Gives its deliveries a second.
    Sender(usize, Method),
    Receiver(usize, Method),
    /// Gives each round trip, in microseconds.
    Caller(Method),
    Responder,
    /// Gives when each of so many ticks began, in microseconds.
    Ticker(u32),
    /// Gives when it heard the last of each tick.
    Listener,
}

pub fn run_client(role: &str) -> anyhow::Result<()> {
    let (role, mut client) = (serde_json::from_str(role)?, Client::connect("loadgen")?);
    let is_sender = matches!(role, Role::Sender(..) | Role::Caller(_) | Role::Ticker(_));
    client.subscribe([if is_sender { ACKNOWLEDGEMENTS } else { DATA }])?;
    println!("ready");
    let mut input = std::io::stdin().lines();
    input.next().context("it was not started")??;
    let figures = match role {
        Role::Sender(body_bytes, method) => send(&mut client, body_bytes, method),
        Role::Receiver(body_bytes, method) => receive(&mut client, body_bytes, method),
        Role::Caller(method) => call(&client, method),
        Role::Responder => respond(&mut client),
        Role::Ticker(ticks) => tick(&client, ticks),
        Role::Listener => listen(&mut client),
    }?;
    if is_sender {
        client.send(&Message::new(END, DATA))?;
    }
    println!("{}", serde_json::to_string(&figures)?);
    input.next();
    Ok(())
}

fn send(client: &mut Client, body_bytes: usize, method: Method) -> anyhow::Result<Vec<f64>> {
    let (mut script, mut heard) = (Workload::fan_out(body_bytes, 1, 1).play(0), 0);
    let mut run_for = |duration| {
        let (started, before) = (Instant::now(), heard);
        while started.elapsed() < duration {
            while script.sent < heard + method.window(body_bytes) {
                client.send(&script.advance().message())?;
            }
            heard = u64::from_le_bytes(client.receive(Some(LOSS_TIMEOUT))?.body.try_into()?);
        }
        anyhow::Ok((heard - before) as f64 / started.elapsed().as_secs_f64())
    };
    run_for(method.warm_up())?;
    Ok(vec![run_for(method.duration)?])
}

fn receive(client: &mut Client, body_bytes: usize, method: Method) -> anyhow::Result<Vec<f64>> {
    let every = method.window(body_bytes).div_ceil(ACKNOWLEDGEMENTS_PER_WINDOW);
    check_all(client, body_bytes, every, |client, heard| {
        Ok(client.send(&Message::new("set", ACKNOWLEDGEMENTS).body(&heard.to_le_bytes()))?)
    })?;
    Ok(Vec::new())
}

/// Checks every message up to the end, and reports after every so many.
fn check_all(
    client: &mut Client,
    body_bytes: usize,
    every: u64,
    mut report: impl FnMut(&Client, u64) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut checker = Checker::new(&Workload::fan_out(body_bytes, 1, 1), 0);
    loop {
        for _ in 0..every {
            let message = client.receive(Some(LOSS_TIMEOUT))?;
            if message.method == END.as_bytes() {
                return Ok(());
            }
            checker.check(message.body)?;
        }
        report(client, checker.expected(0))?;
    }
}

fn call(client: &Client, method: Method) -> anyhow::Result<Vec<f64>> {
    let (mut body, started) = (json_body(SMALL_BODY_BYTES, 0), Instant::now());
    let mut round_trips = Vec::new();
    for number in 0.. {
        let sent_at = started.elapsed();
        stamp(&mut body, 0, number);
        let reply = client.request(&Message::new("get", DATA).body(&body), LOSS_TIMEOUT)?;
        ensure!(reply.body() == body, "a reply differs from its request");
        if sent_at >= method.warm_up() {
            round_trips.push((started.elapsed() - sent_at).as_secs_f64() * 1e6);
        }
        if sent_at >= method.warm_up() + method.duration {
            break;
        }
    }
    Ok(round_trips)
}

fn respond(client: &mut Client) -> anyhow::Result<Vec<f64>> {
    loop {
        let request = client.receive(Some(LOSS_TIMEOUT))?;
        if request.method == END.as_bytes() {
            return Ok(Vec::new());
        }
        request.reply(request.body)?;
    }
}

fn tick(client: &Client, ticks: u32) -> anyhow::Result<Vec<f64>> {
    let (mut script, started) = (Workload::fan_out(TICK_BODY_BYTES, 1, 1).play(0), Instant::now());
    let one = |number| {
        std::thread::sleep((TICK * number).saturating_sub(started.elapsed()));
        let began = now_us();
        (0..PUBS_PER_TICK).try_for_each(|_| client.send(&script.advance().message()))?;
        began
    };
    (1..=ticks).map(one).collect()
}

fn listen(client: &mut Client) -> anyhow::Result<Vec<f64>> {
    let mut times = Vec::new();
    check_all(client, TICK_BODY_BYTES, PUBS_PER_TICK, |_, _| now_us().map(|now| times.push(now)))?;
    Ok(times)
}

/// The same in every process.
fn now_us() -> anyhow::Result<f64> {
    Ok(Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_secs_f64() * 1e6)
}
