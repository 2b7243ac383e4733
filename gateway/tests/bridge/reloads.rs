//! Servers whose settings change under a connection, and answers that are no replies.

use std::time::Duration;

use fims_client::{Error, Message};
use rustix::process::Signal;

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::outages::cluster_with;
use crate::{PATIENCE, both_ways, file, selector, until};

pub fn permissions(text: &str) -> String {
    format!(
        "no_auth_user: site\nauthorization {{ users: [{{ user: site, password: x, permissions: {{ {text} }} }}] }}"
    )
}

#[test]
fn a_raised_payload_limit_is_used() {
    let nats = Nats::start("max_payload: 2000");
    let host = Host::join(&nats, &selector("export", "'/a'"));
    let (sender, mut plain) = (host.bus.client(), nats.client("fims.>"));
    nats.reload("max_payload: 20000");
    until("a large one has crossed", || {
        send(&sender, "set", "/a", &"x".repeat(10_000));
        host.exported() > 0
    });
    assert_eq!((plain.receive().payload.len(), host.metric("connections_total")), (10_000, 1));
}

#[test]
fn a_lowered_payload_limit_costs_only_what_is_over_it() {
    let nats = Nats::start("max_payload: 20000");
    let host = Host::join(&nats, &selector("export", "'/a'"));
    let (sender, mut plain) = (host.bus.client(), nats.client("fims.>"));
    nats.reload("max_payload: 2000");
    host.gateway.while_stopped(|| {
        for number in 0..60 {
            if number % 20 == 10 {
                send(&sender, "set", "/a", &"x".repeat(10_000));
            }
            send(&sender, "set", "/a", &number.to_string());
        }
    });
    (0..60).for_each(|number| assert_eq!(plain.receive().payload, number.to_string().as_bytes()));
    host.await_loss("export", "oversized", 3);
    until("they are counted", || host.exported() == 60);
    assert_eq!(host.metric("unconfirmed_total"), 0);
}

#[test]
fn every_denied_export_is_counted_as_that_alone() {
    let nats = Nats::start(&permissions("publish: { deny: \"fims.a.shut\" }"));
    let host = Host::join(&nats, &selector("export", "'/a'"));
    let sender = host.bus.client();
    for _ in 0..1000 {
        ["/a/shut", "/a/open", "/a/shut"].iter().for_each(|uri| send(&sender, "set", uri, ""));
    }
    host.await_loss("export", "denied", 2000);
    until("the others are counted", || host.exported() >= 1000);
    assert_eq!(host.exported(), 1000);
}

#[test]
fn a_subscription_that_is_allowed_again_comes_back() {
    let nats = Nats::start(&permissions("subscribe: { deny: \"other\" }"));
    let host = Host::join(&nats, &selector("import", "'/a'"));
    nats.reload(&permissions("subscribe: { deny: \"fims.>\" }"));
    host.gateway.logged("Permissions Violation for Subscription");
    assert_eq!(host.metric("connected"), 0);
    nats.reload(&permissions("subscribe: { deny: \"other\" }"));
    host.await_import(&nats, "/a");
    until("it says so", || host.metric("connected") == 1);
}

#[test]
fn a_bridge_with_too_many_subscriptions_does_not_count_as_connected() {
    // It needs two for each prefix, and two more.
    Host::join(&Nats::start("max_subscriptions: 4"), &selector("import", "'/a'"));
    let nats = Nats::start("max_subscriptions: 2\ntrace: true");
    let host = Host::start(&file(&selector("import", "'/a'"), &nats.address));
    host.gateway.logged("maximum subscriptions exceeded; the bridge misses imports");
    until("it has asked again", || nats.process.log().matches("SUB fims.a.>").count() > 1);
    assert_eq!((host.metric("connected"), host.metric("connections_total")), (0, 1));
}

#[test]
fn the_bridge_leaves_a_lame_duck_and_no_message_is_lost_or_repeated() {
    let nodes = cluster_with([""; 3]);
    let [near, far] = [0, 1].map(|index| Host::join(&nodes[index], &both_ways("'/a'")));
    near.reach("/a", &far, "/a");
    for node in &nodes {
        far.await_import(node, "/a");
    }
    nodes.iter().for_each(|node| near.await_import(node, "/a"));
    let (mut listeners, mut plain) =
        ([&near, &far].map(|host| host.bus.listener("/a")), nodes[2].client("none"));
    let (senders, mut sent) = ([&near, &far].map(|host| host.bus.client()), 0);
    nodes[0].process.signal(Signal::USR2);
    until("it has moved", || {
        let has_moved = near.metric("connections_total") == 2;
        sent += 1;
        for (sender, uri) in senders.iter().zip(["/a/near", "/a/far"]) {
            send(sender, "set", uri, &sent.to_string());
        }
        plain.publish("fims.a.plain", &["Fims-Method: set"], sent.to_string());
        has_moved
    });
    for listener in &mut listeners {
        let mut counts = std::collections::HashMap::new();
        for message in (0..3 * sent).map(|_| next(listener)) {
            let count = counts.entry(message.uri().to_vec()).or_insert(0);
            *count += 1;
            assert_eq!(message.body(), count.to_string().as_bytes());
        }
    }
    assert_eq!([near.lost("import", "stale"), near.metric("returned_total")], [0, 0]);
    assert!(!near.gateway.log().contains("has lost NATS"));
}

#[test]
fn neither_a_streams_acknowledgement_nor_a_services_error_is_a_reply() {
    let nats = Nats::start("jetstream { store_dir: store }");
    let mut admin = nats.client("made");
    admin.publish(
        "$JS.API.STREAM.CREATE.ALL made",
        &[],
        r#"{"name":"ALL","subjects":["fims.>"],"storage":"memory"}"#,
    );
    admin.await_line("\"config\"");
    let (host, mut service) =
        (Host::join(&nats, &selector("export", "'/a'")), nats.client("fims.a.served"));
    let caller = host.bus.client();
    let unserved =
        caller.start_request(&Message::new("set", "/a/unserved"), Duration::from_millis(500));
    let served = caller.start_request(&Message::new("set", "/a/served"), PATIENCE).unwrap();
    let inbox = service.receive().reply;
    service.publish(
        &inbox,
        &["Nats-Service-Error: out of range", "Nats-Service-Error-Code: 400"],
        "",
    );
    service.publish(&inbox, &[], r#"{"stream":"mine","seq":1,"kw":500}"#);
    assert!(served.wait().unwrap().body().ends_with(b"500}"));
    assert!(matches!(unserved.unwrap().wait(), Err(Error::TimedOut)));
    host.gateway.logged("the last was for /a/served: out of range");
}
