use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::wait::{PATIENCE, eventually};

/// A child process. It is killed on drop, and its log is shown if the test has failed.
pub struct Process {
    child: Child,
    log: Arc<(Mutex<Log>, Condvar)>,
}

struct Log {
    text: String,
    has_ended: bool,
}

impl Process {
    /// Starts it with no input, and with its standard error as the log.
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::null()).stderr(Stdio::piped()))
    }

    /// Starts it with the streams that the command has. The log is its standard error, if piped.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let log = Log { text: String::new(), has_ended: child.stderr.is_none() };
        let log = Arc::new((Mutex::new(log), Condvar::new()));
        if let Some(errors) = child.stderr.take() {
            let shared = log.clone();
            std::thread::spawn(move || {
                let (log, changed) = &*shared;
                for line in BufReader::new(errors).lines().map_while(Result::ok) {
                    log.lock().unwrap().text += &(line + "\n");
                    changed.notify_all();
                }
                log.lock().unwrap().has_ended = true;
                changed.notify_all();
            });
        }
        Self { child, log }
    }

    /// The log so far.
    pub fn log(&self) -> String {
        self.log_when(|_| true)
    }

    /// Waits for a line with this text, and gives it.
    #[track_caller]
    pub fn logged(&self, text: &str) -> String {
        let log = self.log_when(|log| log.contains(text));
        let Some(line) = log.lines().find(|line| line.contains(text)) else {
            panic!("{text:?} was not logged");
        };
        line.to_owned()
    }

    /// Waits for a line with this text, and gives the rest of it.
    #[track_caller]
    pub fn logged_after(&self, text: &str) -> String {
        self.logged(text).split_once(text).unwrap().1.to_owned()
    }

    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// After [`Signal::STOP`], this returns only when every thread has stopped.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).unwrap();
        }
    }

    /// Runs `meanwhile` with every thread of the process stopped.
    pub fn while_stopped(&self, meanwhile: impl FnOnce()) {
        self.signal(Signal::STOP);
        meanwhile();
        self.signal(Signal::CONT);
    }

    /// Returns when it has gone, which it may have already.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until it exits.
    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("it exits", || self.child.try_wait().unwrap())
    }

    /// Waits until it exits, and gives its whole log too.
    #[track_caller]
    pub fn wait(&mut self) -> (ExitStatus, String) {
        (self.exit_status(), self.log_when(|_| false))
    }

    /// The log when it passes the test, has ended or has been waited for too long.
    fn log_when(&self, is_enough: impl Fn(&str) -> bool) -> String {
        let (log, changed) = &*self.log;
        let waits = |log: &mut Log| !log.has_ended && !is_enough(&log.text);
        changed.wait_timeout_while(log.lock().unwrap(), PATIENCE, waits).unwrap().0.text.clone()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The log of process {}:\n{}", self.pid(), self.log());
        }
    }
}

/// Waits for a program whose streams are piped, and gives its exit code, output and errors.
/// The code is -1 if a signal ended it.
pub fn finish(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap_or(-1), text(output.stdout), text(output.stderr))
}
