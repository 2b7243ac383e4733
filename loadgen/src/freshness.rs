//! How old the messages are that a slow subscriber reads, with and without the age limits.
//!
//! One publisher plays the site mix at a steady rate to each broker, whose only subscriber reads at
//! a lower one. A message's age counts from when it was due. The first half of the time is left
//! out, since the socket and the backlog fill in it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use fims_client::Error;
use serde::Serialize;

use crate::report::{median, table};
use crate::systems::{Setup, bare_options};
use crate::workload::{Workload, read_stamp};

#[derive(clap::Args)]
pub struct Freshness {
    /// How long to run
    #[arg(long, value_name = "TIME", default_value = "2min")]
    duration: humantime::Duration,
    /// Messages sent a second
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rate: u32,
    /// Messages read a second
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    read_rate: u32,
    /// The brokers' --pub-age-max and --command-age-max
    #[arg(long, value_name = "TIME", default_value = "1s")]
    age_max: humantime::Duration,
}

#[derive(Serialize)]
pub struct Row {
    limits: String,
    pubs: Ages,
    commands: Ages,
}

#[derive(Serialize)]
struct Ages {
    read: usize,
    median_s: Option<f64>,
    oldest_s: Option<f64>,
}

impl Freshness {
    pub fn run(&self, setup: &Setup) -> anyhow::Result<Vec<Row>> {
        if let Some(socket) = &setup.socket {
            return Ok(vec![self.measure("those of the running broker".into(), socket)?]);
        }
        let (age, limit) = (self.age_max, Some(*self.age_max));
        let cases = [
            ("none".to_owned(), None, None),
            (format!("--pub-age-max {age}"), limit, None),
            (format!("and --command-age-max {age}"), limit, limit),
        ];
        // All at once, since the load is far too light for one to disturb another.
        std::thread::scope(|scope| {
            let running = cases.map(|(name, pub_age_max, command_age_max)| {
                scope.spawn(move || {
                    let mut config = setup.config();
                    (config.pub_age_max, config.command_age_max) = (pub_age_max, command_age_max);
                    let bus = setup.embed(&config)?;
                    self.measure(name, &bus.socket)
                })
            });
            running.into_iter().map(|one| one.join().map_err(|_| anyhow!("it panicked"))?).collect()
        })
    }

    fn measure(&self, limits: String, socket: &Path) -> anyhow::Result<Row> {
        let (mut mix, options) = (Workload::site_mix(), bare_options("loadgen").socket(socket));
        let (publisher, mut subscriber) = (options.connect()?, options.connect()?);
        subscriber.subscribe(mix.subscribers[0].iter().map(String::as_str))?;
        mix.scripts = vec![mix.scripts.concat()];
        let due = |number: u64, rate: u32| Duration::from_secs(number) / rate;
        let (mut script, mut reads, mut last_read) = (mix.play(0), 0, None);
        let (mut ages, started) = ([Vec::new(), Vec::new()], Instant::now());
        while started.elapsed() < *self.duration {
            let (send_at, read_at) = (due(script.sent, self.rate), due(reads, self.read_rate));
            std::thread::sleep(send_at.min(read_at).saturating_sub(started.elapsed()));
            if send_at <= read_at {
                publisher.send(&script.advance().message())?;
                continue;
            }
            reads += 1;
            let frame = match subscriber.receive(Some(Duration::ZERO)) {
                Err(Error::TimedOut) => continue,
                outcome => outcome?,
            };
            let (_, number) = read_stamp(frame.body).context("a body has no stamp")?;
            ensure!(last_read.replace(number) < Some(number), "{number} came out of order");
            if read_at >= *self.duration / 2 {
                let age = started.elapsed().saturating_sub(due(number, self.rate));
                ages[usize::from(!frame.is_pub())].push(age.as_secs_f64());
            }
        }
        let [pubs, commands] = ages.map(|ages| Ages {
            read: ages.len(),
            oldest_s: ages.iter().copied().reduce(f64::max),
            median_s: median(ages),
        });
        Ok(Row { limits, pubs, commands })
    }
}

pub fn text(rows: &[Row]) -> String {
    let seconds = |age: Option<f64>| age.map_or("-".into(), |age| format!("{age:.1} s"));
    let cells =
        |ages: &Ages| [ages.read.to_string(), seconds(ages.median_s), seconds(ages.oldest_s)];
    let line =
        |row: &Row| [&[row.limits.clone()][..], &cells(&row.pubs), &cells(&row.commands)].concat();
    let heads = ["age limits", "pubs", "median", "oldest", "commands", "median", "oldest"];
    table(&heads, 1, rows.iter().map(line))
}
