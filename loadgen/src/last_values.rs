//! How long many last values take to read, and what that does to a bystander.
//!
//! The bystander makes a request of a responder, pauses, and makes the next. Each round has a time
//! in which the values are read again and again, and an equal one in which they are not.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use fims_client::{Client, Features, Message, Options};
use serde::Serialize;

use crate::plan::{body_size, count};
use crate::report::{median, short, table};
use crate::systems::{LOSS_TIMEOUT, Setup, bare_options};
use crate::workload::{read_stamp, stamp};

const PAUSE: Duration = Duration::from_micros(500);

#[derive(clap::Args)]
pub struct LastValues {
    /// How many URIs have a value
    #[arg(long, default_value_t = 100_000, value_parser = count(10_000_000))]
    values: usize,
    /// The size of each body
    #[arg(long, default_value = "128", value_parser = body_size)]
    size: usize,
    /// How long each half of a round is
    #[arg(long, value_name = "TIME", default_value = "1s")]
    duration: humantime::Duration,
}

#[derive(Serialize)]
pub struct Row {
    reader: &'static str,
    read_ms: f64,
    usual_p99_us: f64,
    meanwhile_p99_us: f64,
}

impl LastValues {
    pub fn run(&self, setup: &Setup, rounds: u16) -> anyhow::Result<Vec<Row>> {
        let mut config = setup.config();
        (config.retain, config.retain_bytes) = (vec!["/components".into()], usize::MAX);
        let bus = setup.embed(&config)?;
        let options = bare_options("loadgen").socket(&bus.socket);
        self.publish(&options)?;
        let (asker, mut responder) = (options.connect()?, options.connect()?);
        responder.subscribe(["/echo"])?;
        std::thread::spawn(move || {
            while responder.receive(None).and_then(|request| request.reply("")).is_ok() {}
        });
        let reading = options.features(Features::LAST_VALUES);
        let readers = [
            ("socket", reading.clone()),
            ("batched", reading.clone().features(Features::BATCH)),
            ("lane", reading.lane(true)),
        ];
        let measure =
            |(name, options): (_, Options)| self.measure(name, &options.connect()?, &asker, rounds);
        let rows = readers.into_iter().map(measure).collect();
        bus.broker.stop()?;
        rows
    }

    fn publish(&self, options: &Options) -> anyhow::Result<()> {
        let publisher = options.clone().features(Features::BATCH | Features::FLUSH).connect()?;
        let (mut batch, mut body) = (publisher.batch(), vec![b' '; self.size]);
        for number in 0..self.values {
            stamp(&mut body, 0, number as u64);
            let uri =
                format!("/components/device_{:05}/register_{:02}", number / 100, number % 100);
            batch.send(&Message::new("pub", &uri).body(&body))?;
        }
        batch.flush()?;
        Ok(publisher.flush()?)
    }

    fn measure(
        &self,
        name: &'static str,
        reader: &Client,
        asker: &Client,
        rounds: u16,
    ) -> anyhow::Result<Row> {
        let (mut reads, mut usual, mut meanwhile) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..rounds {
            usual.push(self.round_trip_p99(asker)?);
            let is_over = AtomicBool::new(false);
            let (p99, read) = std::thread::scope(|scope| {
                let reading = scope.spawn(|| {
                    while reads.is_empty() || !is_over.load(Ordering::Relaxed) {
                        reads.push(self.read_all(reader)?);
                    }
                    anyhow::Ok(())
                });
                let p99 = self.round_trip_p99(asker);
                is_over.store(true, Ordering::Relaxed);
                (p99, reading.join())
            });
            read.map_err(|_| anyhow!("the reader panicked"))??;
            meanwhile.push(p99?);
        }
        let [read_ms, usual_p99_us, meanwhile_p99_us] =
            [reads, usual, meanwhile].map(|all| median(all).unwrap_or(f64::NAN));
        Ok(Row { reader: name, read_ms, usual_p99_us, meanwhile_p99_us })
    }

    /// Gives the milliseconds that it took.
    fn read_all(&self, reader: &Client) -> anyhow::Result<f64> {
        let (started, mut read) = (Instant::now(), 0);
        for value in reader.last_values(["/components"])? {
            ensure!(read_stamp(value?.body()) == Some((0, read)), "value {read} is missing");
            read += 1;
        }
        ensure!(read == self.values as u64, "only {read} values came");
        Ok(started.elapsed().as_secs_f64() * 1e3)
    }

    /// In microseconds.
    fn round_trip_p99(&self, asker: &Client) -> anyhow::Result<f64> {
        let (started, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || started.elapsed() < *self.duration {
            std::thread::sleep(PAUSE);
            let asked = Instant::now();
            asker.request(&Message::new("get", "/echo"), LOSS_TIMEOUT)?;
            times.push(asked.elapsed());
        }
        times.sort_unstable();
        Ok(times[times.len() * 99 / 100].as_secs_f64() * 1e6)
    }
}

pub fn text(rows: &[Row]) -> String {
    let line = |&Row { reader, read_ms, usual_p99_us, meanwhile_p99_us }: &Row| {
        vec![reader.to_owned(), short(read_ms), short(usual_p99_us), short(meanwhile_p99_us)]
    };
    let heads = ["reader", "all read, ms", "bystander's p99, µs", "meanwhile"];
    table(&heads, 1, rows.iter().map(line))
}
