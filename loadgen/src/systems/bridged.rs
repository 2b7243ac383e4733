//! Two of our brokers, each with a `fims-gateway` that joins it to one NATS server. Senders and
//! callers are on the near bus, and those that they address on the far one.

use std::time::Instant;

use anyhow::ensure;
use fims_broker::Config;
use fims_client::Features;

use super::fims::Fims;
use super::nats::Nats;
use super::{Endpoint, Interests, LOSS_TIMEOUT, Server, Setup};
use crate::cpus;
use crate::programs::{self, Program};

const RULE: &str = r#"prefixes = ["/"]
methods = ["pub", "set", "get", "post", "del"]"#;

const PROBE: &str = "/probe";

pub struct Bridged {
    /// Stopped ahead of the rest, so that they have nothing to complain of.
    _gateways: [Program; 2],
    near: Fims,
    far: Fims,
    _nats: Nats,
}

impl Bridged {
    /// NATS gets the CPUs that it has when it is measured alone, and shares them with the brokers.
    /// The gateways run wherever there is room.
    pub fn start(config: &Config, setup: &Setup, all_cpus: &[usize]) -> anyhow::Result<Self> {
        ensure!(setup.socket.is_none(), "a bridge needs two brokers, so it cannot use --socket");
        let nats = Nats::start()?;
        let host = || -> anyhow::Result<_> {
            let bus = Fims::broker(config, setup, Features::BATCH)?;
            let file = bus.socket.with_file_name("bridge.toml");
            let servers = format!("[nats]\nservers = [\"{}\"]", nats.address);
            std::fs::write(&file, format!("{servers}\n[[export]]\n{RULE}\n[[import]]\n{RULE}\n"))?;
            let mut command = programs::command("fims-gateway");
            command.args(["--listen=127.0.0.1:0", "--socket"]).arg(&bus.socket);
            command.arg("--bridge").arg(file);
            let start = || Program::start(command, "is connected to NATS");
            Ok((bus, cpus::confined_to(all_cpus, start)?))
        };
        let ((near, exporter), (far, importer)) = (host()?, host()?);
        let bridged = Self { _gateways: [exporter, importer], near, far, _nats: nats };
        bridged.await_subscriptions().map(|()| bridged)
    }

    /// NATS does not say when a subscription is live.
    fn await_subscriptions(&self) -> anyhow::Result<()> {
        let mut listener =
            self.connect(Interests { prefixes: &[PROBE.into()], ..Interests::default() })?;
        let (mut sender, started) = (self.connect(Interests::default())?, Instant::now());
        loop {
            sender.send("pub", PROBE, b"")?;
            sender.flush()?;
            if listener.receive(true)?.is_some() {
                return Ok(());
            }
            ensure!(started.elapsed() < LOSS_TIMEOUT, "nothing crosses the bridge");
        }
    }
}

impl Server for Bridged {
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>> {
        let is_far = !interests.prefixes.is_empty() && !interests.is_for_replies;
        if is_far { &self.far } else { &self.near }.connect(interests)
    }

    fn pid(&self) -> Option<u32> {
        None
    }
}
