//! `--upgrade`: a takeover as a command that ends, for a service manager's reload. Within a service
//! the running broker starts the successor if it can, and otherwise the command does.
//!
//! Either does so through a go-between that exits at once, so that the manager has adopted the
//! successor by the time it is named as the main process. systemd does not wait for one that was not
//! its child then, and at a stop would kill it before it has drained.

use std::env;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fims_broker::takeover::{self, Reload, Succession};
use fims_broker::{Broker, Config};

use crate::systemd;

/// Only these variables pass from a reload's command to the successor. Others, such as the loader's,
/// could make it run other code.
const VARIABLE_PREFIX: &str = "FIMS_";

/// Returns when the successor has taken over or ended.
pub fn launch(config: &Config, succession: &Succession) -> io::Result<()> {
    let (program, arguments) = (program()?.into(), env::args_os().skip(1).collect());
    let reload = Reload { program, arguments, variables: variables().collect() };
    let asked = systemd::main_pid().map(|pid| reload.request(config, succession, pid));
    let outcome = match asked.transpose()?.flatten() {
        Some(mut report) => report.read_exact(&mut [0]),
        None => {
            systemd::leave_control_group()?;
            let (mut report, reporter) = io::pipe()?;
            start_go_between(reload.program.as_ref(), &reload, reporter.into())?;
            report.read_exact(&mut [0])
        }
    };
    outcome.map_err(|_| io::Error::other("the new broker has ended without taking over"))
}

/// Has this broker start a successor from its own path whenever a reload asks.
pub fn await_reloads(broker: &mut Broker, succession: &Succession) -> io::Result<()> {
    let program = program()?;
    takeover::await_reloads(broker, succession, program.clone(), move |reload, reporter| {
        start_go_between(&program, &reload, reporter)
    })
}

/// The go-between's whole job.
pub fn start_successor() -> io::Result<()> {
    one_level_deeper(&program()?).args(env::args_os().skip(1)).spawn().map(drop)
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

fn start_go_between(program: &Path, reload: &Reload, reporter: OwnedFd) -> io::Result<()> {
    let mut command = one_level_deeper(program);
    variables().for_each(|(name, _)| _ = command.env_remove(name));
    let mut go_between = command
        .args(&reload.arguments)
        .envs(reload.variables.iter().filter(|(name, _)| name.starts_with(VARIABLE_PREFIX)))
        .stdin(Stdio::piped())
        .stdout(reporter)
        // Out of reach of a Ctrl-C that is meant for whatever ran this.
        .process_group(0)
        .spawn()?;
    let _open_until_adoption = go_between.stdin.take();
    go_between.wait().map(drop)
}

fn one_level_deeper(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg("--in-background");
    command
}

/// The path as a unit has it, so that a link on it is followed anew at each reload.
fn program() -> io::Result<PathBuf> {
    let named = env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
    named.map_or_else(env::current_exe, Ok)
}

fn variables() -> impl Iterator<Item = (String, OsString)> {
    env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
        .filter(|(name, _)| name.starts_with(VARIABLE_PREFIX))
}
