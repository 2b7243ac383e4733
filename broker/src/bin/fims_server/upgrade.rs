//! `--upgrade`: a takeover as a command that ends, for a service manager's reload.
//!
//! The successor is started by a go-between that exits at once, so that the manager has adopted it
//! by the time it is named as the main process. systemd does not wait for one that was not its
//! child then, and at a stop would kill it before it has drained.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// Returns when the successor has taken over or ended.
pub fn launch() -> io::Result<()> {
    let mut go_between = one_level_deeper()?
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        // Out of reach of a Ctrl-C that is meant for whatever ran this.
        .process_group(0)
        .spawn()?;
    let (input, report) = (go_between.stdin.take(), go_between.stdout.take());
    go_between.wait()?;
    drop(input);
    match report.is_some_and(|mut report| report.read_exact(&mut [0]).is_ok()) {
        true => Ok(()),
        false => Err(io::Error::other("the new broker has ended without taking over")),
    }
}

/// The go-between's whole job.
pub fn start_successor() -> io::Result<()> {
    one_level_deeper()?.spawn().map(drop)
}

/// Returns when the go-between has gone.
pub fn await_adoption() -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

/// Lets [`launch`] return.
pub fn report_success() {
    // If nobody waits any more, the broker serves all the same.
    let _ = io::stdout().write_all(b"\n");
}

fn one_level_deeper() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--in-background").args(std::env::args_os().skip(1));
    Ok(command)
}
