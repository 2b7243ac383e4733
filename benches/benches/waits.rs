//! How late the blocking client's timed waits end, on an idle connection to a real broker.
//!
//! `cargo bench -p fims-benches --bench waits`

use std::time::{Duration, Instant};

use anyhow::ensure;
use fims_broker::{Broker, Config};
use fims_client::{Error, Message, Options};

/// Each wait is repeated for about this long.
const ROUND: Duration = Duration::from_secs(1);

fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut config = Config::default();
    config.socket = folder.path().join("fims.socket");
    let _broker = Broker::start(&config)?;
    let options = Options::new("waits").socket(&config.socket).key_file("").legacy_key_file("");
    let (mut client, mut wakeable) = (options.connect()?, options.connect()?);
    let (_waker, silent) = (wakeable.waker()?, options.connect()?);
    silent.subscribe(["/silent"])?;

    println!("{:24}{:>8}{:>16}{:>16}", "", "wait", "median late", "p99 late");
    for wait in [1, 3, 10, 100].map(Duration::from_millis) {
        report("receive", wait, || client.receive(Some(wait)).err())?;
        report("receive_until", wait, || client.receive_until(Instant::now() + wait).err())?;
        report("receive, with a waker", wait, || wakeable.receive(Some(wait)).err())?;
        report("request", wait, || client.request(&Message::new("get", "/silent"), wait).err())?;
    }
    Ok(())
}

fn report(
    name: &str,
    wait: Duration,
    mut time_out: impl FnMut() -> Option<Error>,
) -> anyhow::Result<()> {
    // `cargo test` runs this too, without the flag, only to see that it works.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    let rounds = if is_timed { ROUND.div_duration_f64(wait) as usize } else { 1 };
    let mut lateness = Vec::new();
    for _ in 0..rounds {
        let started = Instant::now();
        let outcome = time_out();
        lateness.push(started.elapsed().saturating_sub(wait).as_micros());
        ensure!(matches!(outcome, Some(Error::TimedOut)), "{name} ended with {outcome:?}");
    }
    lateness.sort();
    let [median, p99] = [50, 99].map(|percent| lateness[rounds * percent / 100]);
    println!("{name:24}{wait:>8?}{median:>13} µs{p99:>13} µs");
    Ok(())
}
