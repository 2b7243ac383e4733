//! This program, run again as a client that speaks in lines on its standard input and output.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, ensure};

/// It is killed on drop.
pub struct ClientProcess {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl ClientProcess {
    /// Returns when it has printed its first line.
    pub fn start(mut command: Command) -> anyhow::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut process = Self { child, output };
        process.read_line().map(|_| process)
    }

    pub fn read_line(&mut self) -> anyhow::Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "a client has failed");
        Ok(line)
    }

    pub fn send_line(&self) -> anyhow::Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().context("its input is closed")?)?)
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for ClientProcess {
    fn drop(&mut self) {
        self.kill();
    }
}
