//! A broker process, and what can be seen of it from outside.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fims_client::{Client, Features, Options, Stats};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::raw::Raw;

/// Only a failing test waits this long. It allows for an emulated machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls for a state that gives no event.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub struct Server {
    pub child: Child,
    pub socket: PathBuf,
    log: Arc<Mutex<String>>,
    _folder: Option<TempDir>,
}

pub fn command(socket: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fims_server"));
    command.arg("--socket").arg(socket).args(flags).stderr(Stdio::piped());
    command
}

impl Server {
    pub fn start(driver: &str) -> Self {
        Self::with(driver, &[])
    }

    pub fn with(driver: &str, flags: &[&str]) -> Self {
        let mut all = vec!["--io", driver];
        for usual in [["--workers", "3"], ["--placement", "spread"]] {
            all.extend(usual.into_iter().filter(|_| !flags.contains(&usual[0])));
        }
        all.extend(flags);
        Self::custom(|socket| command(socket, &all)).ready()
    }

    /// Starts whatever command is made for a fresh socket, and does not wait for it.
    pub fn custom(make: impl FnOnce(&Path) -> Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("fims.socket");
        let mut server = Self::spawn(make(&socket), &socket);
        server._folder = Some(folder);
        server
    }

    pub fn spawn(mut command: Command, socket: &Path) -> Self {
        let mut child = command.spawn().unwrap();
        let log = Arc::new(Mutex::new(String::new()));
        if let Some(stderr) = child.stderr.take() {
            let log = log.clone();
            std::thread::spawn(move || {
                for line in BufReader::new(stderr).lines() {
                    *log.lock().unwrap() += &(line.unwrap() + "\n");
                }
            });
        }
        Self { child, socket: socket.into(), log, _folder: None }
    }

    pub fn ready(self) -> Self {
        eventually("the broker listens", || {
            let log = self.log();
            assert!(!log.contains("ERROR"), "the broker did not start");
            log.contains("listening on").then_some(())
        });
        self
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits for a line with this text, and gives it.
    #[track_caller]
    pub fn logged(&self, text: &str) -> String {
        eventually(text, || self.log().lines().find(|line| line.contains(text)).map(str::to_owned))
    }

    pub fn raw(&self) -> Raw {
        Raw::connect(&self.socket, b"test")
    }

    pub fn listener(&self, uris: &[&str]) -> Raw {
        let mut listener = self.raw();
        listener.subscribe(uris);
        listener
    }

    pub fn client(&self, name: &str, features: Features) -> Client {
        let client = Options::new(name)
            .socket(&self.socket)
            .without_features(Features::all())
            .features(features)
            .reconnect(false)
            .answer_timeout(PATIENCE)
            .connect()
            .unwrap();
        assert_eq!(client.features(), features);
        client
    }

    /// Waits until the counters show something. They must add up whenever they are read.
    #[track_caller]
    pub fn stats_when(&self, what: &str, holds: impl Fn(&Stats) -> bool) -> Stats {
        let client = self.client("stats", Features::STATS);
        eventually(what, || {
            let stats = client.stats().unwrap();
            assert!(stats.inbound.adds_up() && stats.outbound.adds_up(), "{stats:?}");
            holds(&stats).then_some(stats)
        })
    }

    pub fn stats(&self) -> Stats {
        self.stats_when("the broker answers", |_| true)
    }

    pub fn assert_routes(&self) {
        let mut listener = self.listener(&["/alive"]);
        self.raw().send("pub", "/alive", b"1");
        assert_eq!(listener.receive().body, b"1");
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Runs `meanwhile` with every thread of the broker stopped.
    pub fn while_stopped(&self, meanwhile: impl FnOnce()) {
        self.signal(Signal::STOP);
        eventually("it has stopped", || {
            self.threads("stat").iter().all(|stat| stat.contains(") T ")).then_some(())
        });
        meanwhile();
        self.signal(Signal::CONT);
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("it exits", || self.child.try_wait().unwrap())
    }

    /// This file of each thread, from /proc.
    pub fn threads(&self, file: &str) -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join(file)).ok()).collect()
    }

    pub fn resident_kib(&self) -> u64 {
        status_number(
            &fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap(),
            "VmRSS:",
        )
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    /// How often its threads have given up a CPU, willingly or not.
    pub fn context_switches(&self) -> u64 {
        let both = |status: &String| {
            status_number(status, "voluntary_ctxt_switches:")
                + status_number(status, "nonvoluntary_ctxt_switches:")
        };
        self.threads("status").iter().map(both).sum()
    }

    /// In hundredths of a second.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }
}

fn status_number(status: &str, key: &str) -> u64 {
    status
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The broker's log:\n{}", self.log());
        }
    }
}
