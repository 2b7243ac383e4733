//! `fims record`.

use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use fims_client::{Error, Incoming, Subscription};
use fims_tools::note;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::time::{ClockId, clock_gettime};
use signal_hook::consts::SIGXFSZ;

use crate::BusFlags;
use crate::recording::json_lines;
use crate::selection::{LOOK_INTERVAL, Selection, Sink};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Record {
    /// The recording, which only its owner can read; a dash is standard output
    file: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

struct Recorder {
    file: File,
    buffer: Vec<u8>,
    /// Where each message in the buffer ends.
    message_ends: Vec<usize>,
    /// It counts the messages that are whole in the file.
    progress: ProgressBar,
    /// One moment on the host's clock, and since boot.
    started: (SystemTime, Duration),
}

impl Record {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let options = Subscription::to("/").passive();
        let mut subscribed = self.selection.subscribe(bus, "record", options)?;
        let path = self.file.display();
        let file = self.create().with_context(|| format!("cannot create {path}"))?;
        // So a limit on the file's size is an error like any other.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let style = ProgressStyle::with_template(
            "{spinner} {human_pos} messages in {elapsed}; Ctrl-C stops",
        )?;
        let progress = ProgressBar::new_spinner().with_style(style);
        progress.enable_steady_tick(LOOK_INTERVAL);
        let started = (SystemTime::now(), since_boot());
        let mut recorder =
            Recorder { file, buffer: Vec::new(), message_ends: Vec::new(), progress, started };
        json_lines::write_header(&mut recorder.buffer)?;
        let outcome = recorder.flush().and_then(|()| subscribed.follow(&mut recorder));
        // Some file systems tell of a failure only now.
        let is_regular = recorder.file.metadata().is_ok_and(|it| it.is_file());
        let synced = if is_regular { recorder.file.sync_all() } else { Ok(()) };
        recorder.progress.finish_and_clear();
        synced.with_context(|| format!("cannot tell how much of {path} has been stored"))?;
        note(format_args!("fims: messages recorded: {}", recorder.progress.position()));
        outcome.with_context(|| format!("cannot write {path}"))?;
        subscribed.check_gaps()
    }

    /// Only its owner may read it, since it holds bodies as this client's key has opened them.
    fn create(&self) -> io::Result<File> {
        if self.file.as_os_str() == "-" {
            return io::stdout().as_fd().try_clone_to_owned().map(File::from);
        }
        let mut options = File::options();
        options.write(true).create(true).create_new(!self.force).mode(0o600);
        let file = options.open(&self.file)?;
        let metadata = file.metadata()?;
        if self.force && metadata.is_file() {
            if metadata.permissions().mode() & 0o077 != 0 {
                file.set_permissions(Permissions::from_mode(0o600))?;
            }
            file.set_len(0)?;
        }
        Ok(file)
    }
}

impl Recorder {
    /// It goes on evenly from the start, however the host's clock is set meanwhile.
    fn now(&self) -> SystemTime {
        self.started.0 + since_boot().saturating_sub(self.started.1)
    }

    /// Gives how much has been written, also after a failure.
    fn write_buffer(&mut self) -> (usize, io::Result<()>) {
        let mut written = 0;
        while written < self.buffer.len() {
            match self.file.write(&self.buffer[written..]) {
                Ok(0) => return (written, Err(io::ErrorKind::WriteZero.into())),
                Ok(bytes) => written += bytes,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return (written, Err(error)),
            }
        }
        (written, Ok(()))
    }
}

impl Sink for Recorder {
    fn message(&mut self, message: &Incoming<'_>) -> io::Result<()> {
        let now = self.now();
        json_lines::write_message(&mut self.buffer, now, message, None)?;
        self.message_ends.push(self.buffer.len());
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn notice(&mut self, notice: &Error) -> io::Result<()> {
        self.progress.suspend(|| note(format_args!("fims: {notice}")));
        let now = self.now();
        json_lines::write_notice(&mut self.buffer, now, &notice.to_string())
    }

    fn flush(&mut self) -> io::Result<()> {
        let (written, outcome) = self.write_buffer();
        self.progress.inc(self.message_ends.drain(..).filter(|&end| end <= written).count() as u64);
        let torn = self.buffer[..written].iter().rev().take_while(|&&byte| byte != b'\n').count();
        if torn > 0
            && let Ok(end) = self.file.stream_position()
        {
            let _ = self.file.set_len(end.saturating_sub(torn as u64));
        }
        self.buffer.clear();
        outcome
    }
}

fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}
