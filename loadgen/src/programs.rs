//! The processes that measurements start.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use anyhow::{Context, ensure};

/// The one beside this program, or else the one on PATH.
pub fn command(program: &str) -> Command {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name(program));
    let mut command =
        Command::new(beside.filter(|path| path.exists()).unwrap_or_else(|| PathBuf::from(program)));
    // Nothing of this host's own bus or keys.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FIMS_"))
    {
        command.env_remove(name);
    }
    command.envs([("FIMS_KEY_FILE", ""), ("FIMS_LEGACY_KEY_FILE", "")]).env_remove("NOTIFY_SOCKET");
    command
}

pub struct KilledOnDrop(pub Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// One of the project's servers.
pub struct Program {
    child: KilledOnDrop,
    log: BufReader<ChildStderr>,
}

impl Program {
    /// Returns when it has logged a line with `sign` in it.
    pub fn start(mut command: Command, sign: &str) -> anyhow::Result<Self> {
        let name = command.get_program().display().to_string();
        let mut child =
            command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().with_context(|| {
                format!("cannot run {name}; `cargo build --release` puts it beside this program")
            })?;
        let log = BufReader::new(child.stderr.take().context("no pipe")?);
        let (mut program, mut said) = (Self { child: KilledOnDrop(child), log }, String::new());
        while !said.contains(sign) {
            ensure!(program.log.read_line(&mut said)? > 0, "{name} has ended:\n{said}");
        }
        Ok(program)
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    /// Waits for it to end by itself, which it must do without an error.
    pub fn wait(mut self) -> anyhow::Result<()> {
        let mut said = String::new();
        self.log.read_to_string(&mut said)?;
        let status = self.child.0.wait()?;
        ensure!(status.success(), "a program has ended with {status}:\n{said}");
        Ok(())
    }
}

/// This program, run again as a client that speaks in lines on its standard input and output.
pub struct ClientProcess {
    pub child: KilledOnDrop,
    output: BufReader<ChildStdout>,
}

impl ClientProcess {
    /// Returns when it has printed its first line.
    pub fn start(mut command: Command) -> anyhow::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut process = Self { child: KilledOnDrop(child), output };
        process.read_line().map(|_| process)
    }

    pub fn read_line(&mut self) -> anyhow::Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "a client has failed");
        Ok(line)
    }

    pub fn send_line(&self) -> anyhow::Result<()> {
        Ok(writeln!(self.child.0.stdin.as_ref().context("its input is closed")?)?)
    }
}
