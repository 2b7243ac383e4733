//! The system calls that the real broker makes for a burst. The burst is queued while the broker
//! is stopped, so how it is cut into turns does not depend on timing.

use std::io::{BufRead, BufReader};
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

const PATIENCE: Duration = Duration::from_secs(30);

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

pub fn for_a_burst(server: &Path, driver: &str, is_batch: bool) -> anyhow::Result<usize> {
    let folder = tempfile::tempdir()?;
    let (socket, trace) = (folder.path().join("fims.socket"), folder.path().join("trace"));
    let mut command = Command::new("strace");
    command
        .args(["-f", "-qq", "-e", "verbose=none", "-o"])
        .arg(&trace)
        .args(["sh", "-c", "echo $$; exec \"$0\" \"$@\""])
        .arg(server);
    command
        .args(["--io", driver, "--workers", "1", "--log-level", "error", "--socket"])
        .arg(&socket);
    let mut strace = command.stdout(Stdio::piped()).spawn().context("cannot run strace")?;
    let pid = BufReader::new(strace.stdout.take().context("no pipe")?)
        .lines()
        .next()
        .context("strace started nothing")??;
    let traced = Traced { strace, broker: Pid::from_raw(pid.parse()?).context("no pid")? };

    let options = Options::new("gate")
        .socket(&socket)
        .reconnect(false)
        .key_file("")
        .legacy_key_file("")
        .features(if is_batch { Features::BATCH } else { Features::empty() });
    let mut pairs = Vec::new();
    for pair in 0..PAIRS {
        let uri = format!("/pair{pair}");
        let (sender, subscriber) = (wait_for(|| options.connect().ok())?, options.connect()?);
        sender.subscribe(["/unused"])?;
        subscriber.subscribe([&*uri])?;
        pairs.push((uri, sender, subscriber));
    }
    kill_process(traced.broker, Signal::STOP)?;
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.count();
    wait_for(|| {
        (std::fs::read_to_string(&trace).ok()?.matches("stopped by SIGSTOP").count() >= threads)
            .then_some(())
    })?;
    let messages = if is_batch { BATCHED_MESSAGES } else { PLAIN_MESSAGES };
    for (uri, sender, _) in &pairs {
        let mut batch = sender.sender().batch();
        (0..messages).try_for_each(|_| batch.send(&Message::new("pub", uri).body(&[b'x'; 128])))?;
        batch.flush()?;
    }
    let bytes_before = std::fs::metadata(&trace)?.len() as usize;
    kill_process(traced.broker, Signal::CONT)?;
    for (_, _, subscriber) in &mut pairs {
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
