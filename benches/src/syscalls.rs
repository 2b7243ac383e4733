//! The system calls that the real broker makes for a burst. The burst is queued while the broker
//! is stopped, so how it is cut into turns does not depend on timing.

use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fims_client::{Features, Message, Options};
use rustix::process::{Pid, Signal, kill_process};

/// Enough that the call or two at either end of the burst do not matter.
const PAIRS: usize = 48;

/// Each sender's share fits a socket even with the stock `wmem_max`.
const PLAIN_MESSAGES: usize = 400;
const BATCHED_MESSAGES: usize = 1600;

/// They are read in one piece, so each subscriber gets one bell, and there are enough of those.
const LANE_MESSAGES: usize = 90;
const LANE_SUBSCRIBERS: usize = 3;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Batch,
    Lane,
}

/// The broker under strace, killed on drop.
struct Traced {
    strace: Child,
    broker: Pid,
}

impl Drop for Traced {
    fn drop(&mut self) {
        let _ = kill_process(self.broker, Signal::KILL);
        let _ = self.strace.wait();
    }
}

pub fn for_a_burst(server: &Path, driver: &str, kind: Kind) -> anyhow::Result<usize> {
    let folder = tempfile::tempdir()?;
    let (socket, trace) = (folder.path().join("fims.socket"), folder.path().join("trace"));
    let mut command = Command::new("strace");
    command.args(["-f", "-qq", "-e", "verbose=none", "-o"]).arg(&trace);
    command.args(["sh", "-c", "echo $$; exec \"$0\" \"$@\""]).arg(server);
    command.args(["--io", driver, "--workers=1", "--max-lanes=1000", "--log-level=error"]);
    command.arg("--socket").arg(&socket);
    let mut strace = command.stdout(Stdio::piped()).spawn().context("cannot run strace")?;
    let output = BufReader::new(strace.stdout.take().context("no pipe")?);
    let pid = output.lines().next().context("strace started nothing")??;
    let traced = Traced { strace, broker: Pid::from_raw(pid.parse()?).context("no pid")? };

    let options = Options::new("gate")
        .socket(&socket)
        .reconnect(false)
        .key_file("")
        .legacy_key_file("")
        .lane(kind == Kind::Lane)
        .features(if kind == Kind::Batch { Features::BATCH } else { Features::empty() });
    let (mut senders, mut subscribers) = (Vec::new(), Vec::new());
    for pair in 0..PAIRS {
        let uri = format!("/pair{pair}");
        let sender = wait_for(|| options.connect().ok())?;
        sender.subscribe(["/unused"])?;
        ensure!(sender.has_lane() == (kind == Kind::Lane), "no lane, as {}", sender.why_no_lane());
        for _ in 0..if kind == Kind::Lane { LANE_SUBSCRIBERS } else { 1 } {
            let subscriber = options.connect()?;
            subscriber.subscribe([&*uri])?;
            // With a lane it now awaits a bell.
            subscriber.as_fd();
            subscribers.push(subscriber);
        }
        senders.push((uri, sender));
    }
    kill_process(traced.broker, Signal::STOP)?;
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.count();
    wait_for(|| {
        (std::fs::read_to_string(&trace).ok()?.matches("stopped by SIGSTOP").count() >= threads)
            .then_some(())
    })?;
    let messages = [PLAIN_MESSAGES, BATCHED_MESSAGES, LANE_MESSAGES][kind as usize];
    for (uri, sender) in &senders {
        let mut batch = sender.sender().batch();
        (0..messages).try_for_each(|_| batch.send(&Message::new("pub", uri).body(&[b'x'; 128])))?;
        batch.flush()?;
    }
    let bytes_before = std::fs::metadata(&trace)?.len() as usize;
    kill_process(traced.broker, Signal::CONT)?;
    for subscriber in &mut subscribers {
        (0..messages).try_for_each(|_| subscriber.receive(Some(PATIENCE)).map(drop))?;
    }
    drop(traced);
    // Signals, exits and the second halves of interrupted calls begin with something else.
    let is_call = |line: &&str| {
        line.split_whitespace().nth(1).is_some_and(|word| word.starts_with(char::is_alphabetic))
    };
    Ok(std::fs::read_to_string(&trace)?[bytes_before..].lines().filter(is_call).count())
}

fn wait_for<T>(check: impl Fn() -> Option<T>) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return Ok(found);
        }
        ensure!(started.elapsed() < PATIENCE, "the broker did not start or did not stop");
        std::thread::sleep(Duration::from_millis(5));
    }
}
