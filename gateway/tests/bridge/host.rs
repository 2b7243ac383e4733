//! A broker with its gateway.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use fims_broker::Config;
use fims_client::{Client, Message, OwnedFrame};
use fims_testkit::{Bus, Embedded, Folder};

use crate::nats::Nats;
use crate::{PATIENCE, Process, both_ways, file, program, until};

pub struct Host {
    pub gateway: Process,
    pub bus: Bus<Embedded>,
}

impl Host {
    /// `rest` is the file but for its `[nats]` table.
    pub fn join(nats: &Nats, rest: &str) -> Self {
        let host = Self::start(&file(rest, &nats.address));
        host.gateway.logged("is connected to NATS");
        host
    }

    /// Two that pass `/a` both ways. `top` begins their files.
    pub fn pair(nats: &Nats, top: &str) -> [Self; 2] {
        let [near, far] =
            [(); 2].map(|()| Self::join(nats, &format!("{top}\n{}", both_ways("'/a'"))));
        near.reach("/a", &far, "/a");
        [near, far]
    }

    /// A busy machine makes no command stale, unless the file says when.
    pub fn start(file: &str) -> Self {
        Self::start_with(file, |_, _| {})
    }

    pub fn start_with(file: &str, adjust: impl FnOnce(&mut Config, &Folder)) -> Self {
        let bus = Bus::start_with(adjust);
        let limit = if file.contains("stale_after") { "" } else { "stale_after = '1m'\n" };
        bus.folder.file("bridge.toml", limit.to_owned() + file);
        let gateway = Self::gateway_for(&bus);
        gateway.logged("listening on");
        Self { gateway, bus }
    }

    /// It is given the broker's legacy key if there is one, or else the sealing key.
    pub fn gateway_for(bus: &Bus<Embedded>) -> Process {
        let mut command = Command::new(program("fims-gateway"));
        command.args(["--listen=127.0.0.1:0", "--bridge=bridge.toml", "--socket=fims.socket"]);
        match &bus.config().legacy_key_file {
            Some(path) => command.arg("--legacy-key-file").arg(path),
            None => command.arg("--key-file").arg(bus.folder.key_file()),
        };
        Process::start(command.current_dir(bus.folder.path()))
    }

    /// A further gateway on this bus. `rest` is its file but for the `[nats]` table.
    pub fn add_gateway(&self, server: &str, rest: &str) -> Process {
        self.bus.folder.file("bridge.toml", file(&format!("stale_after = '1m'\n{rest}"), server));
        let gateway = Self::gateway_for(&self.bus);
        gateway.logged("listening on");
        gateway
    }

    pub fn exported(&self) -> u64 {
        self.metric("messages_total{direction=\"export\"}")
    }

    pub fn tool(&self, line: &str) -> Command {
        let words: Vec<_> = line.split(' ').collect();
        self.bus.command(program(words[0]), &words[1..])
    }

    /// Returns when a `pub` below `prefix` has reached `other` below `theirs`. NATS says no other way
    /// that a subscription is live.
    pub fn reach(&self, prefix: &str, other: &Self, theirs: &str) {
        let (sender, uri) = (self.bus.client(), format!("{prefix}/probe"));
        other.await_probe(theirs, || sender.send(&Message::new("pub", &uri)).unwrap());
    }

    /// The same from a plain client.
    pub fn await_import(&self, nats: &Nats, prefix: &str) {
        let (mut sender, subject) =
            (nats.client("none"), format!("fims{prefix}/probe").replace('/', "."));
        self.await_probe(prefix, || sender.publish(&subject, &[], ""));
    }

    pub fn metric(&self, name: &str) -> u64 {
        metric_of(&self.gateway, name)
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
        self.gateway.logged(&format!("as {reason}, {count} so far"));
        assert_eq!(self.lost(direction, reason), count);
    }

    fn await_probe(&self, prefix: &str, mut send: impl FnMut()) {
        let mut listener = self.bus.listener(&format!("{prefix}/probe"));
        until("a probe has crossed", || {
            send();
            listener.receive(Some(Duration::from_millis(20))).is_ok()
        });
    }
}

/// A sample of `fims_bridge_…`, rounded down.
pub fn metric_of(gateway: &Process, name: &str) -> u64 {
    let address = gateway.logged_after("listening on http://").replace('/', "");
    let (mut stream, mut text) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    let name = format!("fims_bridge_{name} ");
    let sample = text.lines().find_map(|line| line.strip_prefix(&name)).expect(&text);
    sample.split('.').next().unwrap().parse().unwrap()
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
