//! `fims-gateway` as a process, between a real broker and real WebSockets.

mod admission;
#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "../../src/bus_schema/generated.rs"]
mod generated;
mod messaging;
mod peer;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fims_broker::{Broker, Config};
use fims_client::Options;
use fims_client::asynchronous::Client;
use tempfile::TempDir;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

const TOKEN: &str = "0123456789abcdef/+=";

struct Site {
    broker: Option<Broker>,
    config: Config,
    folder: TempDir,
    gateway: Option<Child>,
    address: String,
    /// Up to the line that says where it listens.
    log: String,
}

impl Site {
    /// The folder has the files `key` and `token`.
    fn try_start(flags: &str) -> Self {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), Config::default());
        config.socket = folder.path().join("fims.socket");
        let broker = Broker::start(&config).ok();
        std::fs::write(folder.path().join("key"), [b'7'; 64]).unwrap();
        std::fs::write(folder.path().join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
        let mut gateway = Command::new(env!("CARGO_BIN_EXE_fims-gateway"))
            .args(flags.split_whitespace())
            .args((!flags.contains("--listen")).then_some("--listen=127.0.0.1:0"))
            .env("FIMS_SOCKET", &config.socket)
            .current_dir(&folder)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut log, mut errors) = (String::new(), BufReader::new(gateway.stderr.take().unwrap()));
        while errors.read_line(&mut log).unwrap() > 0 && !log.contains("listening on") {}
        std::thread::spawn(move || std::io::copy(&mut errors, &mut std::io::sink()));
        let address =
            log.split_once("listening on http://").unwrap_or_default().1.replace("/\n", "");
        Self { broker, config, folder, gateway: Some(gateway), address, log }
    }

    fn start(flags: &str) -> Self {
        let site = Self::try_start(flags);
        assert!(!site.address.is_empty(), "{}", site.log);
        site
    }

    fn options(&self) -> Options {
        Options::new("test").socket(&self.config.socket)
    }

    async fn client(&self) -> Client {
        Client::connect(&self.options()).await.unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some(mut gateway) = self.gateway.take() {
            let _ = gateway.kill();
            let _ = gateway.wait();
        }
    }
}
