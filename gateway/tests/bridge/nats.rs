//! A server, and a client that knows nothing of fims.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use fims_testkit::Folder;

use crate::{PATIENCE, Process};

pub struct Nats {
    pub process: Process,
    pub address: String,
    folder: Folder,
}

impl Nats {
    pub fn start(settings: &str) -> Self {
        Self::start_at("127.0.0.1:-1", settings)
    }

    pub fn start_at(address: &str, settings: &str) -> Self {
        Self::run("nats-server".as_ref(), address, settings)
    }

    /// Of version 2.10 or later, which scripts/test fetches if the host's is older.
    pub fn start_recent(settings: &str) -> Option<Self> {
        let fetched = crate::program("fims-gateway").with_file_name("../nats/usr/sbin/nats-server");
        let program = if fetched.exists() { &*fetched } else { "nats-server".as_ref() };
        let version = String::from_utf8(Command::new(program).arg("-v").output().unwrap().stdout);
        let minor: u32 = version.unwrap().split('.').nth(1).unwrap().parse().unwrap();
        (minor >= 10).then(|| Self::run(program, "127.0.0.1:-1", settings))
    }

    fn run(program: &Path, address: &str, settings: &str) -> Self {
        let folder = Folder::default();
        folder.file("conf", format!("listen: \"{address}\"\n{settings}\n"));
        let process =
            Process::start(Command::new(program).args(["-c", "conf"]).current_dir(folder.path()));
        let address = process.logged_after("Listening for client connections on ");
        process.logged("Server is ready");
        Self { process, address, folder }
    }

    /// Changes the settings under the connections.
    pub fn reload(&self, settings: &str) {
        let reloads = || self.process.log().matches("Reloaded server configuration").count();
        let before = reloads();
        self.folder.file("conf", format!("listen: \"127.0.0.1:-1\"\n{settings}\n"));
        self.process.signal(rustix::process::Signal::HUP);
        crate::until("it has reloaded", || reloads() > before);
    }

    /// Returns when its subscription is live.
    pub fn client(&self, subject: &str) -> Plain {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut client = Plain(BufReader::new(stream));
        let connect = r#"CONNECT {"verbose":false,"headers":true,"echo":false}"#;
        client.write(format!("{connect}\r\nSUB {subject} 1\r\nPING\r\n").as_bytes());
        while client.line() != "PONG" {}
        client
    }
}

pub struct Plain(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Received {
    pub subject: String,
    pub reply: String,
    pub headers: BTreeMap<String, String>,
    pub payload: Vec<u8>,
}

impl Plain {
    /// `subjects` may have a reply subject after a space. Headers are `Name: value`.
    pub fn publish(&mut self, subjects: &str, headers: &[&str], payload: impl AsRef<[u8]>) {
        let head = format!("NATS/1.0\r\n{}\r\n\r\n", headers.join("\r\n"));
        let (payload, bytes) = (payload.as_ref(), head.len());
        let start = match headers {
            [] => format!("PUB {subjects} {}\r\n", payload.len()),
            _ => format!("HPUB {subjects} {bytes} {}\r\n{head}", bytes + payload.len()),
        };
        self.write(&[start.as_bytes(), payload, b"\r\n"].concat());
    }

    /// The next message that is no probe.
    pub fn receive(&mut self) -> Received {
        loop {
            let line = self.line();
            let (subject, reply, head, total) = match line.split(' ').collect::<Vec<_>>()[..] {
                ["HMSG", subject, _, head, total] => (subject, "", head, total),
                ["HMSG", subject, _, reply, head, total] => (subject, reply, head, total),
                ["MSG", ..] => panic!("a bridge always sends headers: {line}"),
                ["PING"] => {
                    self.write(b"PONG\r\n");
                    continue;
                }
                _ => continue,
            };
            let mut bytes = vec![0; total.parse::<usize>().unwrap() + 2];
            self.0.read_exact(&mut bytes).unwrap();
            let (head, payload) = bytes[..bytes.len() - 2].split_at(head.parse().unwrap());
            let headers =
                str::from_utf8(head).unwrap().lines().filter_map(|line| line.split_once(": "));
            if !subject.ends_with(".probe") {
                return Received {
                    subject: subject.into(),
                    reply: reply.into(),
                    headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
                    payload: payload.into(),
                };
            }
        }
    }

    pub fn await_line(&mut self, text: &str) {
        while !self.line().contains(text) {}
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.0.read_line(&mut line).unwrap() > 0, "NATS has hung up");
        line.trim_end().to_owned()
    }
}
