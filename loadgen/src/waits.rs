//! How late the blocking client's timed waits end, on an idle connection.

use std::time::{Duration, Instant};

use anyhow::ensure;
use fims_client::{Error, Message, Options};
use serde::Serialize;

use crate::report::{short, table};
use crate::systems::Setup;

#[derive(Serialize)]
pub struct Row {
    call: &'static str,
    wait_ms: u64,
    median_late_us: f64,
    p99_late_us: f64,
}

/// Each kind of wait is repeated for `duration`.
pub fn run(setup: &Setup, duration: Duration) -> anyhow::Result<Vec<Row>> {
    let bus = setup.embed(&setup.config())?;
    let options = Options::new("loadgen").socket(&bus.socket).key_file("").legacy_key_file("");
    let (mut client, mut wakeable) = (options.connect()?, options.connect()?);
    let (_waker, silent) = (wakeable.waker()?, options.connect()?);
    silent.subscribe(["/silent"])?;
    let mut rows = Vec::new();
    for wait_ms in [1, 3, 10, 100] {
        let wait = Duration::from_millis(wait_ms);
        let mut measure = |call, time_out: &mut dyn FnMut() -> Option<Error>| {
            let mut late = Vec::new();
            for _ in 0..duration.div_duration_f64(wait).ceil() as usize {
                let (started, outcome) = (Instant::now(), time_out());
                late.push(started.elapsed().saturating_sub(wait));
                ensure!(matches!(outcome, Some(Error::TimedOut)), "{call} ended with {outcome:?}");
            }
            late.sort();
            let [median_late_us, p99_late_us] =
                [50, 99].map(|percent| late[late.len() * percent / 100].as_secs_f64() * 1e6);
            rows.push(Row { call, wait_ms, median_late_us, p99_late_us });
            Ok(())
        };
        measure("receive", &mut || client.receive(Some(wait)).err())?;
        measure("receive_until", &mut || client.receive_until(Instant::now() + wait).err())?;
        measure("receive, with a waker", &mut || wakeable.receive(Some(wait)).err())?;
        measure("request", &mut || client.request(&Message::new("get", "/silent"), wait).err())?;
    }
    Ok(rows)
}

pub fn text(rows: &[Row]) -> String {
    let line = |&Row { call, wait_ms, median_late_us, p99_late_us }: &Row| {
        vec![call.to_owned(), wait_ms.to_string(), short(median_late_us), short(p99_late_us)]
    };
    table(&["call", "wait, ms", "median late, µs", "p99"], 1, rows.iter().map(line))
}
