//! The tools as site scripts use them.

mod classic;
mod keys;
mod operator;
mod recordings;

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fims_broker::{Broker, Config};
use fims_client::{Client, Options};
use tempfile::TempDir;

const SEND: &str = env!("CARGO_BIN_EXE_fims_send");
const LISTEN: &str = env!("CARGO_BIN_EXE_fims_listen");
const ECHO: &str = env!("CARGO_BIN_EXE_fims_echo");

const TRIGGER: &str = env!("CARGO_BIN_EXE_fims_trigger");
const FIMS: &str = env!("CARGO_BIN_EXE_fims");

const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it stops the broker, which ends any tool still running.
struct Bus {
    broker: Broker,
    socket: PathBuf,
    folder: TempDir,
}

impl Bus {
    fn start() -> Self {
        Self::with_legacy_key(None)
    }

    fn with_legacy_key(key: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.socket = folder.path().join("fims.socket");
        if let Some(key) = key {
            std::fs::write(config.legacy_key_file.insert(folder.path().join("legacy")), key)
                .unwrap();
        }
        Self { broker: Broker::start(&config).unwrap(), socket: config.socket, folder }
    }

    fn command(&self, tool: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(tool);
        command.args(arguments).env("FIMS_SOCKET", &self.socket).current_dir(&self.folder);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Gives the exit code, standard output and standard error.
    fn run(&self, tool: &str, arguments: &[&str]) -> (i32, String, String) {
        finish(self.command(tool, arguments).spawn().unwrap())
    }

    fn spawn_subscribed(&self, mut command: Command) -> Child {
        let child = command.spawn().unwrap();
        let started = Instant::now();

        let is_subscribed = |stats: fims_broker::Stats| {
            stats.clients.iter().any(|client| client.pid == child.id() && client.subscriptions > 0)
        };
        while !is_subscribed(self.broker.stats()) {
            assert!(started.elapsed() < PATIENCE, "it did not subscribe");
            std::thread::sleep(Duration::from_millis(2));
        }
        child
    }

    fn listener(&self, uri: &str) -> Client {
        let client = Options::new("test").socket(&self.socket).connect().unwrap();
        client.subscribe([uri]).unwrap();
        client
    }
}

fn finish(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn printed(text: &str) -> (i32, String, String) {
    (0, text.into(), String::new())
}
