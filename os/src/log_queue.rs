//! A log that never makes its program wait. Lines are offered to a bounded queue. One thread writes
//! that to standard error, and says how many were left out.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

const QUEUED_LINES_MAX: usize = 1024;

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

/// It takes one whole line in each write.
#[derive(Clone)]
pub struct LogQueue {
    queue: SyncSender<Message>,
    left_out: Arc<AtomicU64>,
}

impl LogQueue {
    /// Starts the thread.
    pub fn start() -> Self {
        let (queue, queued) = mpsc::sync_channel(QUEUED_LINES_MAX);
        let log = Self { queue, left_out: Arc::default() };
        let left_out = log.left_out.clone();
        std::thread::spawn(move || write_out(&queued, &left_out));
        log
    }

    /// Queues the line, or counts it as left out.
    pub fn offer(&self, line: &[u8]) {
        if self.queue.try_send(Message::Line(line.into())).is_err() {
            self.leave_out();
        }
    }

    /// Counts a line that was not offered.
    pub fn leave_out(&self) {
        if self.left_out.fetch_add(1, Ordering::Relaxed) == 0 {
            // If the queue is full, the writer is awake already.
            let _ = self.queue.try_send(Message::LeftOut);
        }
    }

    /// Waits briefly for the queued lines to be written.
    pub fn finish(self) {
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || self.queue.send(Message::Finish(done)).is_ok());
        let _ = finished.recv_timeout(FINISH_TIMEOUT);
    }
}

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.offer(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
