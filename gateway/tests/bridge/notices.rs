//! What the broker and its client tell the bridge.

use std::process::Command;

use fims_broker::AccessRules;
use fims_testkit::Bus;
use rustix::process::Signal;

use crate::host::{Host, metric_of};
use crate::nats::Nats;
use crate::{Process, both_ways, file, program, selector, until};

#[test]
fn a_revoked_export_is_logged_and_every_denied_import_is_counted() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &both_ways("'/a'"));
    let rules = "[[allow]]\neveryone = true\nsubscribe = ['/_reply']\nstats = true";
    let rules = AccessRules::load(&host.bus.folder.file("rules", rules)).unwrap();
    host.bus.broker().handle().set_access(Some(rules));
    host.gateway.logged("no longer let the bridge export /a");
    let mut plain = nats.client("none");
    (0..20_000).for_each(|_| plain.publish("fims.a", &[], ""));
    until("all are counted", || host.lost("import", "denied") == 20_000);
    assert_eq!(host.lost("export", "malformed"), 0);
}

#[test]
fn imports_that_die_unread_with_the_broker_are_counted() {
    let nats = Nats::start("");
    let mut bus = Bus::spawn(|socket| {
        let mut command = Command::new(program("fims_server"));
        command.arg("--socket").arg(socket).stderr(std::process::Stdio::piped());
        command
    });
    bus.wait_until_listening();
    bus.folder.file("bridge.toml", file(&selector("import", "'/a'"), &nats.address));
    let flags = ["--listen=127.0.0.1:0", "--bridge=bridge.toml"];
    let gateway = Process::start(&mut bus.command(program("fims-gateway"), &flags));
    gateway.logged("is connected to NATS");
    bus.signal(Signal::STOP);
    let mut plain = nats.client("none");
    (0..3).for_each(|_| plain.publish("fims.a", &[], ""));
    until("they are in the lane", || {
        metric_of(&gateway, "messages_total{direction=\"import\"}") == 3
    });
    bus.kill();
    gateway.logged("import has lost 3 as bus_away");
}
