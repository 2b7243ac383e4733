//! What the NATS and Redis drivers share: a server process, and a pipelined stream to it.

use std::io::{self, IoSlice, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use tempfile::TempDir;

use super::streams::Unit;
use crate::programs::KilledOnDrop;

/// As much as our own batches gather.
const PIPELINE_BYTES: usize = 60 * 1024;

/// Fits the largest message, and lets one read take all that a socket has.
const READ_BUFFER_BYTES: usize = 2 << 20;

const START_TIMEOUT: Duration = Duration::from_secs(10);

pub fn version(program: &str) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    Some(text.split(" sha=").next()?.trim().to_owned())
}

/// A server in a folder of its own, killed on drop.
pub struct Process {
    child: KilledOnDrop,
    folder: TempDir,
}

impl Process {
    /// Starts the program, and waits until `find_address` can find it listening.
    pub fn start<T>(
        program: &str,
        arguments: &[&str],
        find_address: impl Fn(&Path) -> Option<T>,
    ) -> anyhow::Result<(Self, T)> {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&folder);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let child = command.spawn().with_context(|| format!("cannot start {program}"))?;
        let mut process = Self { child: KilledOnDrop(child), folder };
        let started = Instant::now();
        loop {
            if let Some(address) = find_address(process.folder.path()) {
                return Ok((process, address));
            }
            if let Some(status) = process.child.0.try_wait()? {
                bail!("{program} ended at once, with {status}");
            }
            ensure!(started.elapsed() < START_TIMEOUT, "{program} did not start to listen");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }
}

/// Commands gathered for one write. Both protocols end a payload with CRLF.
#[derive(Default)]
pub struct Pipeline(Vec<u8>);

impl Pipeline {
    pub fn put(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    /// A number and the end of its line.
    pub fn put_length(&mut self, length: usize) -> &mut Self {
        self.put(itoa::Buffer::new().format(length)).put("\r\n")
    }

    /// As in our own batches, the payload that fills the pipeline is not copied.
    pub fn put_payload(&mut self, payload: &[u8], stream: &mut impl Write) -> io::Result<()> {
        if self.0.len() + payload.len() < PIPELINE_BYTES {
            self.0.extend_from_slice(payload);
            self.put("\r\n");
            return Ok(());
        }
        let mut pieces = [&self.0, payload, b"\r\n"].map(IoSlice::new);
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let written = stream.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        self.0.clear();
        Ok(())
    }

    pub fn flush(&mut self, stream: &mut impl Write) -> io::Result<()> {
        stream.write_all(&self.0)?;
        self.0.clear();
        Ok(())
    }
}

/// Reads a stream in large pieces, and hands out views.
pub struct Reader {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Reader {
    pub fn new() -> Self {
        Self { buffer: vec![0; READ_BUFFER_BYTES], start: 0, end: 0 }
    }

    /// The next unit, or `None` on a time-out. `measure` gives `None` while it needs more bytes.
    pub fn next(
        &mut self,
        stream: impl AsFd,
        may_wait: bool,
        measure: impl Fn(&[u8]) -> Option<Unit>,
    ) -> anyhow::Result<Option<Unit>> {
        loop {
            let unread = &self.buffer[self.start..self.end];
            if let Some(unit) = measure(unread).filter(|unit| unit.bytes <= unread.len()) {
                self.start += unit.bytes;
                return Ok(Some(unit));
            }
            if self.start > 0 {
                self.buffer.copy_within(self.start..self.end, 0);
                (self.start, self.end) = (0, self.end - self.start);
            }
            let flags = if may_wait { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
            match recv(&stream, &mut self.buffer[self.end..], flags) {
                Ok((0, _)) => bail!("the server has closed the connection"),
                Ok((bytes, _)) => self.end += bytes,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The bytes of the unit that [`next`](Self::next) gave last.
    pub fn bytes_of(&self, unit: &Unit) -> &[u8] {
        &self.buffer[self.start - unit.bytes..self.start]
    }
}
