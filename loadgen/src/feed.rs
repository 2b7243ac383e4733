//! The site mix at a steady rate, for a subscriber that is measured elsewhere.

use std::time::{Duration, Instant};

use anyhow::Context;
use fims_client::Features;

use crate::systems::{Setup, bare_options};
use crate::workload::Workload;

/// What has become due is sent this often.
const CYCLE: Duration = Duration::from_millis(1);

#[derive(clap::Args)]
pub struct Feed {
    /// Messages sent a second
    #[arg(long, default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How long that is kept up
    #[arg(long, value_name = "TIME", default_value = "10s")]
    duration: humantime::Duration,
}

#[derive(serde::Serialize)]
pub struct Fed {
    messages: u64,
    seconds: f64,
}

impl Feed {
    /// It never waits for a subscriber, so one that is too slow loses messages.
    pub fn run(&self, setup: &Setup) -> anyhow::Result<Fed> {
        let socket = setup.socket.as_ref().context("feed needs --socket")?;
        let options = bare_options("loadgen").features(Features::BATCH | Features::FLUSH);
        let client = options.lane(true).socket(socket).connect()?;
        let mut mix = Workload::site_mix();
        mix.scripts = vec![mix.scripts.concat()];
        let (mut script, mut batch, started) = (mix.play(0), client.batch(), Instant::now());
        let due = |time: Duration| (time.as_secs_f64() * f64::from(self.rate)) as u64;
        while script.sent < due(*self.duration) {
            std::thread::sleep(CYCLE);
            for _ in script.sent..due(started.elapsed().min(*self.duration)) {
                batch.send(&script.advance().message())?;
            }
            batch.flush()?;
        }
        client.flush()?;
        Ok(Fed { messages: script.sent, seconds: started.elapsed().as_secs_f64() })
    }
}

pub fn text(Fed { messages, seconds }: &Fed) -> String {
    format!("{messages} messages in {seconds:.3} s\n")
}
