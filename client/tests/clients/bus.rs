//! A broker in a process of its own, so that it can be killed and stopped.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use fims_broker::{Broker, Config};
use fims_client::{Client, Features, Options, Stats};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

use crate::PATIENCE;

const FOLDER_VARIABLE: &str = "FIMS_TEST_BUS";
const LEGACY_KEY_FILE: &str = "fims_aes";

pub const MESSAGE_BYTES_MAX: usize = 100_000;

#[test]
#[ignore = "no test: the others run this program again with this name, to be their broker"]
fn serve() {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from) else { return };
    let mut config = Config::default();
    (config.socket, config.max_message_size) = (folder.join("fims.socket"), MESSAGE_BYTES_MAX);
    config.legacy_key_file = Some(folder.join(LEGACY_KEY_FILE)).filter(|path| path.exists());
    let _broker = Broker::start(&config).unwrap();
    println!("\nready");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

pub struct Bus {
    pub options: Options,
    process: Child,
    folder: TempDir,
}

impl Bus {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = Options::new("test").socket(folder.path().join("fims.socket"));
        Self { options: options.answer_timeout(PATIENCE), process: spawn(folder.path()), folder }
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.folder.path());
    }

    pub fn restart_with_legacy_key(&mut self, key: &str) -> PathBuf {
        let path = self.file(LEGACY_KEY_FILE, key);
        self.restart();
        path
    }

    pub fn stop(&self) {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }

    pub fn while_stopped(&self, meanwhile: impl FnOnce()) {
        self.stop();
        meanwhile();
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    pub fn file(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        path
    }

    pub fn with(&self, features: Features) -> Options {
        self.options.clone().features(features)
    }

    pub fn client(&self) -> Client {
        self.options.connect().unwrap()
    }

    pub fn listener(&self, uri: &str) -> Client {
        let client = self.client();
        client.subscribe([uri]).unwrap();
        client
    }

    /// Polls for a state that gives no event.
    #[track_caller]
    pub fn stats_when(&self, holds: impl Fn(&Stats) -> bool) -> Stats {
        let (client, started) = (self.with(Features::STATS).connect().unwrap(), Instant::now());
        loop {
            let stats = client.stats().unwrap();
            if holds(&stats) {
                return stats;
            }
            assert!(started.elapsed() < PATIENCE, "{stats:?}");
        }
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(folder: &Path) -> Child {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "bus::serve", "--ignored", "--nocapture"])
        .env(FOLDER_VARIABLE, folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "ready"), "the broker did not start");
    child
}
