//! Recording to one file, in format 1.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fims_client::Frame;
use fims_tools::note;
use indicatif::ProgressBar;

use crate::recording::json_lines;
use crate::source::{Sink, Source};
use crate::time::Now;

struct Recorder {
    file: File,
    buffer: Vec<u8>,
    full_bytes: usize,
    /// Where each message in the buffer ends.
    message_ends: Vec<usize>,
    /// It counts the messages that are whole in the file.
    progress: ProgressBar,
    is_live: bool,
    /// What the clock showed at the start, once it has been set. This format cannot tell of a step.
    origin: Option<SystemTime>,
}

pub fn record(
    source: &mut Source<'_>,
    file: File,
    path: &Path,
    progress: ProgressBar,
) -> Result<()> {
    let is_regular = file.metadata().is_ok_and(|it| it.is_file());
    // What it holds for a blocked pipe would count as read, and hide its lag.
    let full_bytes = if is_regular { 64 << 10 } else { libc::PIPE_BUF };
    let (buffer, message_ends, origin) = Default::default();
    let is_live = source.sender().is_some();
    let mut recorder =
        Recorder { file, buffer, full_bytes, message_ends, progress, is_live, origin };
    json_lines::write_header(&mut recorder.buffer)?;
    let outcome = recorder.store().and_then(|()| source.follow(&mut recorder));
    // Some file systems tell of a failure only now.
    if is_regular {
        let doubt = || format!("cannot tell how much of {} has been stored", path.display());
        recorder.file.sync_all().with_context(doubt)?;
    }
    outcome.map(drop)
}

impl Recorder {
    fn time(&self, now: Now) -> SystemTime {
        self.origin.map_or(now.time, |origin| origin + now.elapsed)
    }

    fn store(&mut self) -> Result<()> {
        self.flush().context("cannot write the recording")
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
    fn message(&mut self, now: Now, frame: &Frame<'_>, _: Option<Duration>) -> Result<bool> {
        let time = self.time(now);
        json_lines::write_message(&mut self.buffer, time, frame, None)?;
        self.message_ends.push(self.buffer.len());
        if self.buffer.len() >= self.full_bytes {
            self.store()?;
        }
        Ok(true)
    }

    fn gap(&mut self, now: Now, notice: &str) -> Result<()> {
        let time = self.time(now);
        Ok(json_lines::write_notice(&mut self.buffer, time, notice)?)
    }

    fn clock_step(&mut self, now: Now, was: SystemTime) -> Result<()> {
        if self.is_live {
            self.origin.get_or_insert(was - now.elapsed);
            self.progress.suspend(|| note("fims: the times in the recording go on evenly"));
        }
        Ok(())
    }

    fn tick(&mut self, _: Now) -> Result<()> {
        self.store()
    }
}
