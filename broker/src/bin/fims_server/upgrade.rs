//! `--upgrade`: a takeover as a command that ends, for a service manager's reload.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// Runs this program again, and returns when that has taken over or ended.
pub fn start_successor() -> io::Result<()> {
    let mut successor = Command::new(std::env::current_exe()?)
        .arg("--in-background")
        .args(std::env::args_os().skip(1))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        // Out of reach of a Ctrl-C that is meant for whatever ran this.
        .process_group(0)
        .spawn()?;
    if successor.stdout.take().is_some_and(|mut report| report.read_exact(&mut [0]).is_ok()) {
        return Ok(());
    }
    Err(io::Error::other(format!("the new broker has ended, with {}", successor.wait()?)))
}

/// Lets [`start_successor`] return.
pub fn report_success() {
    // If nobody waits any more, the broker serves all the same.
    let _ = io::stdout().write_all(b"\n");
}
