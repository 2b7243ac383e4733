//! Logging that neither stalls a worker nor floods a disk.
//!
//! Workers only ever offer a line to a bounded queue, within a rate limit. One thread writes the
//! queue to standard error, and says how many lines were left out.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

const QUEUED_LINES_MAX: usize = 1024;

/// Each level has this allowance of its own, so that chatter cannot crowd out a warning.
const BURST_LINES: u32 = 200;
const LINE_INTERVAL: Duration = Duration::from_millis(20);

/// How often the count of lines left out is reported.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);

/// How long a blocked standard error may delay the exit.
const FINISH_TIMEOUT: Duration = Duration::from_millis(500);

enum Message {
    Line(Vec<u8>),
    /// Wakes the writer for the first line left out since its last summary.
    LeftOut,
    Finish(mpsc::Sender<()>),
}

#[derive(Clone)]
pub struct Log {
    queue: SyncSender<Message>,
    left_out: Arc<AtomicU64>,
    /// For each level, when its allowance will be whole again.
    rested_at: Arc<Mutex<[Instant; 4]>>,
}

pub fn start(level: LevelFilter) -> Log {
    let (queue, queued) = mpsc::sync_channel(QUEUED_LINES_MAX);
    let log = Log {
        queue,
        left_out: Arc::default(),
        rested_at: Arc::new(Mutex::new([Instant::now(); 4])),
    };
    let left_out = log.left_out.clone();
    std::thread::spawn(move || write_out(&queued, &left_out));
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
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || self.queue.send(Message::Finish(done)).is_ok());
        let _ = finished.recv_timeout(FINISH_TIMEOUT);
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
        let is_queued = log.is_within_allowance(level)
            && log.queue.try_send(Message::Line(line.into())).is_ok();
        if !is_queued && log.left_out.fetch_add(1, Ordering::Relaxed) == 0 {
            // If the queue is full, the writer is awake already.
            let _ = log.queue.try_send(Message::LeftOut);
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

/// A failure to write has nowhere to be reported, so it is passed over.
fn write_out(queued: &Receiver<Message>, left_out: &AtomicU64) {
    let summarise = || {
        let count = left_out.swap(0, Ordering::Relaxed);
        if count > 0 {
            let now = humantime::format_rfc3339_micros(SystemTime::now());
            let line =
                format!("{now}  WARN {count} log lines were left out; the counters are complete\n");
            let _ = io::stderr().write_all(line.as_bytes());
        }
    };
    let mut summary_at: Option<Instant> = None;
    loop {
        let message = match summary_at {
            Some(due) => queued.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => queued.recv().map_err(Into::into),
        };
        match message {
            Ok(Message::Line(line)) => drop(io::stderr().write_all(&line)),
            Ok(Message::LeftOut) | Err(RecvTimeoutError::Timeout) => {}
            Ok(Message::Finish(done)) => {
                summarise();
                let _ = done.send(());
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if summary_at.take_if(|due| *due <= Instant::now()).is_some() {
            summarise();
        }
        if left_out.load(Ordering::Relaxed) > 0 {
            summary_at.get_or_insert(Instant::now() + SUMMARY_INTERVAL);
        }
    }
}
