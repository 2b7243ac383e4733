//! `fims-gateway` as a process, between a real broker and real WebSockets.

mod admission;
#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "../../src/bus_schema/generated.rs"]
mod generated;
mod link;
mod messaging;
mod peer;
mod service;
mod slow_peers;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use fims_client::asynchronous::Client;
use fims_testkit::{Bus, Embedded, PATIENCE, Process};

const LOCAL: &str = "Host: localhost";
const TOKEN: &str = "0123456789abcdef/+=";

struct Site {
    gateway: Process,
    bus: Bus<Embedded>,
    address: String,
    token: String,
}

impl Site {
    fn start(flags: &str) -> Self {
        let bus = Bus::start();
        let gateway = Process::start(&mut gateway_command(&bus, flags));
        let address = gateway.logged_after("listening on http://").replace('/', "");
        let token = match flags.contains("--token-file") {
            true => TOKEN.into(),
            false => gateway.logged_after(&format!("is at http://{address}/#token=")),
        };
        Self { gateway, bus, address, token }
    }

    fn get(&self, path: &str, headers: &str) -> String {
        exchange(&self.address, &format!("GET {path}"), headers, b"")
    }

    fn sample(&self, name: &str) -> f64 {
        let metrics = self.get("/metrics", LOCAL);
        let line = metrics.lines().find(|line| line.starts_with(name)).expect(&metrics);
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    async fn client(&self) -> Client {
        Client::connect(&self.bus.options).await.unwrap()
    }
}

/// Sends a request with these headers, and gives the whole response.
fn exchange(address: &str, line: &str, headers: &str, body: &[u8]) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("{line} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Its folder has the files `key` and `token`. It is no service, even if the tests are run by one.
fn gateway_command(bus: &Bus<Embedded>, flags: &str) -> Command {
    bus.folder.key_file();
    bus.folder.file("token", format!("\u{feff}{TOKEN}\r\n"));
    let mut arguments: Vec<_> = flags.split_ascii_whitespace().collect();
    arguments.extend((!flags.contains("--listen")).then_some("--listen=127.0.0.1:0"));
    let mut command = bus.command(env!("CARGO_BIN_EXE_fims-gateway"), &arguments);
    command
        .env_remove("INVOCATION_ID")
        .env_remove("JOURNAL_STREAM")
        .env_remove("RUNTIME_DIRECTORY");
    command.env("TMPDIR", bus.folder.path());
    command
}
