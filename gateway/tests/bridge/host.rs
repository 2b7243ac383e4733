//! A broker with its gateway.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use fims_broker::{Broker, Config};
use fims_client::{Client, Message, Options, OwnedFrame, Subscription};
use tempfile::TempDir;

use crate::nats::Nats;
use crate::process::{Process, program};
use crate::{PATIENCE, until};

pub struct Host {
    pub gateway: Process,
    pub broker: Option<Broker>,
    pub config: Config,
    folder: TempDir,
    http: String,
}

impl Host {
    /// `rest` is the file but for its `[nats]` table.
    pub fn join(nats: &Nats, rest: &str) -> Self {
        let host = Self::start(
            &format!("{rest}\n[nats]\nservers = ['{}']", nats.address),
            Config::default(),
        );
        host.gateway.await_line("is connected to NATS");
        host
    }

    /// The folder has the file `key`, which the gateway is given too. A busy machine makes no
    /// command stale, unless the file says when.
    pub fn start(file: &str, mut config: Config) -> Self {
        let folder = tempfile::tempdir().unwrap();
        config.socket = folder.path().join("fims.socket");
        let broker = Some(Broker::start(&config).unwrap());
        let patient = if file.contains("stale_after") { "" } else { "stale_after = '1m'\n" };
        std::fs::write(folder.path().join("bridge.toml"), patient.to_owned() + file).unwrap();
        std::fs::write(folder.path().join("key"), [b'7'; 64]).unwrap();
        let gateway = Self::gateway_for(&config);
        let http = gateway.await_line("listening on http://").replace('/', "");
        Self { gateway, broker, config, folder, http }
    }

    pub fn gateway_for(config: &Config) -> Process {
        let mut command = Command::new(program("fims-gateway"));
        command.args(["--listen=127.0.0.1:0", "--bridge=bridge.toml", "--socket=fims.socket"]);
        match &config.legacy_key_file {
            Some(path) => command.arg("--legacy-key-file").arg(path),
            None => command.arg("--key-file=key"),
        };
        Process::start(command.current_dir(config.socket.parent().unwrap()))
    }

    pub fn options(&self) -> Options {
        Options::new("test").socket(&self.config.socket)
    }

    pub fn sealing(&self) -> Options {
        self.options().key_file(self.folder.path().join("key"))
    }

    pub fn client(&self) -> Client {
        self.options().connect().unwrap()
    }

    pub fn listener(&self, uri: &str) -> Client {
        subscribed(&self.options(), uri)
    }

    pub fn tool(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(program(words.next().unwrap()));
        command.args(words).env("FIMS_SOCKET", &self.config.socket);
        command
    }

    /// Returns when a `pub` below `prefix` has reached `other` below `theirs`. NATS says no other way
    /// that a subscription is live.
    pub fn reach(&self, prefix: &str, other: &Self, theirs: &str) {
        let (sender, uri) = (self.client(), format!("{prefix}/probe"));
        other.await_probe(theirs, || sender.send(&Message::new("pub", &uri)).unwrap());
    }

    /// The same from a plain client.
    pub fn await_import(&self, nats: &Nats, prefix: &str) {
        let (mut sender, subject) =
            (nats.client("none"), format!("fims{prefix}/probe").replace('/', "."));
        self.await_probe(prefix, || sender.publish(&subject, &[], ""));
    }

    /// A sample of `fims_bridge_…`.
    pub fn metric(&self, name: &str) -> u64 {
        let (mut stream, mut text) = (TcpStream::connect(&self.http).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_to_string(&mut text).unwrap();
        let name = format!("fims_bridge_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&name)).expect(&text).parse().unwrap()
    }

    pub fn lost(&self, direction: &str, reason: &str) -> u64 {
        self.metric(&format!("lost_total{{direction=\"{direction}\",reason=\"{reason}\"}}"))
    }

    pub fn unanswered(&self, direction: &str) -> u64 {
        self.metric(&format!("unanswered_total{{direction=\"{direction}\"}}"))
    }

    /// Both counted and logged.
    #[track_caller]
    pub fn await_loss(&self, direction: &str, reason: &str, count: u64) {
        self.gateway.await_line(&format!("as {reason}, {count} so far"));
        assert_eq!(self.lost(direction, reason), count);
    }

    fn await_probe(&self, prefix: &str, mut send: impl FnMut()) {
        let mut listener = self.listener(&format!("{prefix}/probe"));
        until(|| {
            send();
            listener.receive(Some(Duration::from_millis(20))).is_ok()
        });
    }
}

pub fn subscribed(options: &Options, uri: &str) -> Client {
    let client = options.connect().unwrap();
    client.subscribe([Subscription::to(uri)]).unwrap();
    client
}

/// The next message that is no probe.
#[track_caller]
pub fn next(client: &mut Client) -> OwnedFrame {
    loop {
        let message = client.receive(Some(PATIENCE)).unwrap();
        if !message.uri.ends_with(b"/probe") {
            return message.to_owned_frame();
        }
    }
}

pub fn send(client: &Client, method: &str, uri: &str, body: &str) {
    client.send(&Message::new(method, uri).body(body)).unwrap();
}
