//! Logging that neither stalls a worker nor floods a disk: lines are queued, within a rate limit.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fims_os::LogQueue;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// Each level has this allowance of its own, so that chatter cannot crowd out a warning.
const BURST_LINES: u32 = 200;
const LINE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Log {
    queue: LogQueue,
    /// For each level, when its allowance will be whole again.
    rested_at: Arc<Mutex<[Instant; 4]>>,
}

pub fn start(level: LevelFilter) -> Log {
    let log =
        Log { queue: LogQueue::start(), rested_at: Arc::new(Mutex::new([Instant::now(); 4])) };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(log.clone())
        .init();
    log
}

impl Log {
    /// Waits briefly for the queued lines to be written.
    pub fn finish(self) {
        self.queue.finish();
    }

    fn is_within_allowance(&self, level: Level) -> bool {
        let class =
            [Level::ERROR, Level::WARN, Level::INFO].iter().position(|&known| known == level);
        let now = Instant::now();
        let mut levels = self.rested_at.lock().unwrap_or_else(PoisonError::into_inner);
        let rested_at = &mut levels[class.unwrap_or(3)];
        let is_within = *rested_at < now + BURST_LINES * LINE_INTERVAL;
        if is_within {
            *rested_at = now.max(*rested_at) + LINE_INTERVAL;
        }
        is_within
    }
}

/// Takes one whole line in one write, which is how `tracing_subscriber` hands them over.
pub struct LineWriter<'a> {
    log: &'a Log,
    level: Level,
}

impl Write for LineWriter<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Self { log, level } = *self;
        match log.is_within_allowance(level) {
            true => log.queue.offer(line),
            false => log.queue.leave_out(),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> MakeWriter<'a> for Log {
    type Writer = LineWriter<'a>;

    fn make_writer(&'a self) -> LineWriter<'a> {
        LineWriter { log: self, level: Level::ERROR }
    }

    fn make_writer_for(&'a self, metadata: &Metadata<'_>) -> LineWriter<'a> {
        LineWriter { log: self, level: *metadata.level() }
    }
}
