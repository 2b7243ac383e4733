//! `fims-gateway` as a process, between a real broker and real WebSockets.

mod admission;
#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, missing_docs)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "../../src/bus_schema/generated.rs"]
mod generated;
mod messaging;
mod peer;
mod service;

use fims_client::asynchronous::Client;
use fims_testkit::{Bus, Embedded, PATIENCE, Process};

const TOKEN: &str = "0123456789abcdef/+=";

struct Site {
    gateway: Process,
    bus: Bus<Embedded>,
    address: String,
}

impl Site {
    fn start(flags: &str) -> Self {
        let bus = Bus::start();
        let gateway = start_gateway(&bus, flags);
        let address = gateway.logged_after("listening on http://").replace('/', "");
        Self { gateway, bus, address }
    }

    async fn client(&self) -> Client {
        Client::connect(&self.bus.options).await.unwrap()
    }
}

/// Its folder has the files `key` and `token`.
fn start_gateway(bus: &Bus<Embedded>, flags: &str) -> Process {
    bus.folder.key_file();
    bus.folder.file("token", format!("\u{feff}{TOKEN}\r\n"));
    let mut arguments: Vec<_> = flags.split_whitespace().collect();
    arguments.extend((!flags.contains("--listen")).then_some("--listen=127.0.0.1:0"));
    Process::start(&mut bus.command(env!("CARGO_BIN_EXE_fims-gateway"), &arguments))
}
