//! Buses with several bridges.

use fims_client::{Client, Message};

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::{both_ways, selector, until};

/// What it has heard up to a marker that each of these senders has sent after all else.
fn bodies_until_markers(listener: &mut Client, markers: usize) -> Vec<Vec<u8>> {
    let (mut bodies, mut left) = (Vec::new(), markers);
    while left > 0 {
        match next(listener).body() {
            b"marker" => left -= 1,
            body => bodies.push(body.to_vec()),
        }
    }
    bodies
}

#[test]
fn a_second_bridge_to_the_same_nats_gives_up_however_it_names_that() {
    let nats = Nats::start("");
    let (host, mut plain) = (Host::join(&nats, &both_ways("'/a'")), nats.client("fims.>"));
    let (status, log) = Host::gateway_for(&host.bus).wait();
    assert!(!status.success() && log.contains("would loop"), "{log}");
    let mut second =
        host.add_gateway(&nats.address.replace("127.0.0.1", "localhost"), &both_ways("'/a'"));
    let sender = host.bus.client();
    send(&sender, "set", "/a", "once");
    let (status, log) = second.wait();
    assert!(!status.success() && log.contains("would loop"), "{log}");
    send(&sender, "set", "/a", "marker");
    assert_eq!([plain.receive().payload, plain.receive().payload], [&b"once"[..], b"marker"]);
}

#[test]
fn a_chain_passes_messages_on_unchanged_and_a_ring_ends_them() {
    let systems = [(); 3].map(|()| Nats::start(""));
    let hosts = [0, 1, 2].map(|index| Host::join(&systems[index], &selector("export", "'/a'")));
    let import = |index: usize| {
        let gateway = hosts[(index + 1) % 3]
            .add_gateway(&systems[index].address, &selector("import", "'/a'"));
        gateway.logged("is connected to NATS");
        gateway
    };
    let _chain = [import(0), import(1)];
    let (sender, mut last) = (hosts[0].bus.client(), hosts[2].bus.listener("/a"));
    sender.send(&Message::new("set", "/a").process_name("hmi").body("1")).unwrap();
    assert_eq!(next(&mut last).frame().process_name, b"hmi");
    until("it has left the last host", || hosts[2].exported() == 1);

    let closing = import(2);
    let mut listeners = hosts.each_ref().map(|host| host.bus.listener("/a"));
    // Equal messages, so that each needs a trail of its own.
    (0..1024).for_each(|_| send(&sender, "set", "/a", "same"));
    closing.logged("has come back to this bus");
    until("they have gone round", || hosts[2].exported() == 1025);
    send(&hosts[2].bus.client(), "set", "/a", "marker");
    for listener in &mut listeners {
        assert_eq!(bodies_until_markers(listener, 1).len(), 1024);
    }
}

#[test]
fn a_bridge_never_imports_what_it_has_exported() {
    let nats = Nats::start("");
    let (host, mut plain) = (Host::join(&nats, &both_ways("'/a'")), nats.client("fims.>"));
    let mut listener = host.bus.listener("/a");
    send(&listener, "set", "/a", "own");
    let stamp = format!("Fims-Stamp: {}", plain.receive().headers["Fims-Stamp"]);
    plain.publish("fims.a", &["Fims-Method: set", &stamp], "own");
    plain.publish("fims.a", &[], "marker");
    assert!(bodies_until_markers(&mut listener, 1).is_empty());
    assert_eq!(host.metric("returned_total"), 1);
}
