use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::PATIENCE;

/// One of this workspace's programs.
pub fn program(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_fims-gateway")).with_file_name(name);
    assert!(path.exists(), "{name} is not built; run scripts/test");
    path
}

/// Killed on drop.
pub struct Process {
    child: Child,
    /// Its standard error, and whether that has ended.
    log: Arc<(Mutex<(String, bool)>, Condvar)>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (errors, log) = (BufReader::new(child.stderr.take().unwrap()), Arc::default());
        let process = Self { child, log: Arc::clone(&log) };
        std::thread::spawn(move || {
            for line in errors.lines().map_while(Result::ok) {
                log.0.lock().unwrap().0 += &(line + "\n");
                log.1.notify_all();
            }
            log.0.lock().unwrap().1 = true;
            log.1.notify_all();
        });
        process
    }

    /// What follows `sign` in the first line that has it.
    #[track_caller]
    pub fn await_line(&self, sign: &str) -> String {
        let log = self.log_when(|log| log.contains(sign));
        let (_, rest) = log.split_once(sign).unwrap_or_else(|| panic!("no {sign:?} in\n{log}"));
        rest.lines().next().unwrap().to_owned()
    }

    pub fn log(&self) -> String {
        self.log_when(|_| true)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).unwrap();
        }
    }

    /// With its whole log.
    pub fn wait(&mut self) -> (ExitStatus, String) {
        let log = self.log_when(|_| false);
        (self.child.wait().unwrap(), log)
    }

    fn log_when(&self, holds: impl Fn(&str) -> bool) -> String {
        let waits = |(log, has_ended): &mut (String, bool)| !*has_ended && !holds(log);
        let (state, _) =
            self.log.1.wait_timeout_while(self.log.0.lock().unwrap(), PATIENCE, waits).unwrap();
        state.0.clone()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
