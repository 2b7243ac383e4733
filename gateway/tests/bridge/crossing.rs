//! What crosses, and in what shape.

use fims_broker::AccessRules;
use fims_client::{Features, Frame, Message};

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::{both_ways, file, selector, subscribed, until};

#[test]
fn a_plain_nats_client_reads_a_pub_with_its_headers() {
    let nats = Nats::start("");
    let (host, mut plain) =
        (Host::join(&nats, &selector("export", "'/site'")), nats.client("fims.>"));
    assert!(host.tool("fims_send -m pub -u /site/soc -n ops 87").status().unwrap().success());
    let message = plain.receive();
    assert_eq!(
        (&*message.subject, &*message.reply, &*message.payload),
        ("fims.site.soc", "", &b"87"[..])
    );
    assert_eq!(
        ["Fims-Method", "Fims-Process", "Fims-User"].map(|name| &message.headers[name]),
        ["pub", "fims_send", "ops"]
    );
}

#[test]
fn a_plain_nats_client_sends_with_or_without_headers() {
    let nats = Nats::start("");
    let (host, mut plain) =
        (Host::join(&nats, &selector("import", "'/site'")), nats.client("none"));
    host.await_import(&nats, "/site");
    let mut listener = host.bus.listener("/");
    plain.publish("fims.site.%C3%A9", &[], "1");
    let bare = Frame {
        method: b"pub",
        uri: "/site/é".as_bytes(),
        process_name: b"nats",
        body: b"1",
        ..Frame::default()
    };
    assert_eq!(next(&mut listener).frame(), bare);
    plain.publish(
        "fims.site",
        &["fims-method: set", "Fims-Process: hmi", "Fims-User: a%20b", "Other: x"],
        "1",
    );
    assert_eq!(
        next(&mut listener).frame(),
        Frame { method: b"set", uri: b"/site", process_name: b"hmi", username: b"a b", ..bare }
    );
}

#[test]
fn every_byte_of_every_field_arrives() {
    let nats = Nats::start("");
    let [near, far] = [(); 2].map(|()| Host::join(&nats, &both_ways("'/'")));
    near.reach("", &far, "");
    let (sender, mut listener) = (near.bus.client(), far.bus.listener("/"));
    let all: Vec<u8> = (0..=255).collect();
    let odd = ["/", "/a.b/*/>/x@y/two words/é/%41", "no/slash", "//a//b/", "/\r\nPUB x 0\r\n"];
    for uri in odd.map(str::as_bytes).into_iter().chain([&all[1..]]) {
        let (process_name, username) = (&all[1..], &b" \xff\t"[..]);
        sender
            .send(
                &Message::new("set", uri).process_name(process_name).username(username).body(&all),
            )
            .unwrap();
        let sent = Frame { method: b"set", uri, replyto: b"", process_name, username, body: &all };
        assert_eq!(next(&mut listener).frame(), sent);
    }
}

#[test]
fn nothing_crosses_unless_both_ends_name_it() {
    let nats = Nats::start("");
    let near = Host::join(
        &nats,
        &(selector("export", "'/a', '/b'") + "[[export]]\nprefixes = ['/c']\nmethods = ['pub']"),
    );
    let far = Host::join(&nats, "[[import]]\nprefixes = ['/c', '/a']\nmethods = ['pub', 'get']");
    near.reach("/c", &far, "/c");
    let (sender, mut listener, mut plain) =
        (near.bus.client(), far.bus.listener("/"), nats.client(">"));
    let sent = [
        ("del", "/a"),
        ("pub", "/ab"),
        ("get", "/c"),
        ("pubs", "/c"),
        ("pub", "/b"),
        ("set", "/a"),
        ("get", "/a/end"),
    ];
    sent.into_iter().for_each(|(method, uri)| send(&sender, method, uri, ""));
    assert_eq!([(); 3].map(|()| plain.receive().subject), ["fims.b", "fims.a", "fims.a.end"]);
    assert_eq!(next(&mut listener).uri(), b"/a/end");
    // The broker gives the bridge no command where only `pub`s are exported.
    assert_eq!([near.lost("export", "unlisted"), far.lost("import", "unlisted")], [2, 1]);
    near.gateway.logged("as unlisted");
}

#[test]
fn three_hosts_that_share_prefixes_hear_each_message_once_and_in_order() {
    const EACH: usize = 2000;
    let nats = Nats::start("");
    let hosts =
        [(); 3].map(|()| Host::join(&nats, &both_ways("'/a', '/a/inner', '/a-z', '/b', '/b'")));
    hosts.iter().for_each(|host| host.await_import(&nats, "/b"));
    let mut listeners = hosts.each_ref().map(|host| host.bus.listener("/"));
    let senders = hosts.each_ref().map(|host| host.bus.with(Features::BATCH).connect().unwrap());
    let uris = ["/a", "/b/x", "/a/inner/y", "/b", "/a-z"];
    // An echo or a second copy of the first round would be heard in the second.
    for round in 0..2 {
        for (from, sender) in senders.iter().enumerate() {
            let mut batch = sender.batch();
            for number in 0..EACH {
                let body = format!("{from} {round} {number}");
                batch.send(&Message::new("pub", uris[number % uris.len()]).body(&body)).unwrap();
            }
        }
        for listener in &mut listeners {
            let mut counts = [0; 3];
            for _ in 0..3 * EACH {
                let body = String::from_utf8(next(listener).body().into()).unwrap();
                let from: usize = body[..1].parse().unwrap();
                assert_eq!(body, format!("{from} {round} {}", counts[from]));
                counts[from] += 1;
            }
        }
    }
    for host in &hosts {
        until("it is counted", || host.exported() == 2 * EACH as u64);
        assert_eq!(host.lost("import", "missing"), 0);
    }
}

#[test]
fn a_mount_point_is_added_on_the_way_out_and_taken_off_on_the_way_in() {
    let nats = Nats::start("");
    let site =
        |name| Host::join(&nats, &format!("mount = '/sites/{name}/'\n{}", both_ways("'/ess'")));
    let (alpha, beta, fleet) =
        (site("alpha"), site("beta"), Host::join(&nats, &both_ways("'/sites'")));
    fleet.reach("/sites/alpha/ess", &alpha, "/ess");
    fleet.reach("/sites/beta/ess", &beta, "/ess");
    alpha.reach("/ess", &fleet, "/sites/alpha/ess");
    let [mut at_alpha, mut at_beta, mut at_fleet] =
        [&alpha, &beta, &fleet].map(|host| host.bus.listener("/"));
    send(&at_alpha, "pub", "/ess/soc", "87");
    assert_eq!(next(&mut at_fleet).uri(), b"/sites/alpha/ess/soc");
    send(&at_fleet, "set", "/sites/alpha/ess/kw", "1");
    send(&at_fleet, "set", "/sites/beta/ess/kw", "2");
    let heard = [&mut at_alpha, &mut at_beta].map(next);
    assert_eq!(
        heard.each_ref().map(|one| (one.uri(), one.body())),
        [(&b"/ess/kw"[..], &b"1"[..]), (b"/ess/kw", b"2")]
    );
}

#[test]
fn what_a_nats_client_must_not_do_is_dropped_and_costs_nothing_else() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &both_ways("'/'"));
    host.await_import(&nats, "");
    let (mut plain, mut listener) = (nats.client("none"), host.bus.listener("/"));
    for spelling in ["a%2Fb", "a/b", "%62reaker", "v1%2e2", "é", "100%", "a*", "breaker%00"] {
        plain.publish(&format!("fims.{spelling}"), &[], "");
    }
    plain.publish(&format!("fims{}", ".a".repeat(64)), &[], "");
    plain.publish("fims.a", &["Fims-Uri: a"], "");
    plain.publish("fims.a", &[&format!("Fims-Uri: a{}", "/".repeat(64))], "");
    plain.publish("fims.allowed", &["Fims-Uri: /forbidden"], "");
    plain.publish("fims.a fims.b.command", &[], "");
    plain.publish(&format!("fims.a {}", "r".repeat(600)), &[], "");
    plain.publish(&format!("fims.{}", "u".repeat(300)), &[], "");
    plain.publish("fims.a", &[], vec![0; 1_000_000]);
    plain.publish("fims.a", &["Fims-Method: sub"], "");
    plain.publish("fims._reply.somebody.1", &["Fims-Method: set"], "");
    plain.publish("fims.end", &["Fims-Stamp: nonsense"], "");
    assert_eq!(next(&mut listener).uri(), b"/end");
    host.await_loss("import", "malformed", 14);
    host.await_loss("import", "oversized", 2);
}

#[test]
fn a_message_over_the_payload_limit_is_counted_and_logged() {
    let nats = Nats::start("max_payload: 2000");
    let host = Host::join(&nats, &selector("export", "'/a'"));
    let (sender, mut plain) = (host.bus.client(), nats.client("fims.>"));
    // Headers count too, so the limit is somewhere among these.
    (1850..=2001).for_each(|bytes| send(&sender, "set", "/a/\x1b[2J", &"x".repeat(bytes)));
    send(&sender, "pub", "/a/end", "");
    let passed = std::iter::repeat_with(|| plain.receive())
        .take_while(|one| one.subject != "fims.a.end")
        .count();
    assert!(passed > 0);
    host.await_loss("export", "oversized", 152 - passed as u64);
    assert!(host.gateway.log().contains(r"the last was for /a/\x1b[2J"));
    assert_eq!(host.metric("connections_total"), 1);
}

#[test]
fn a_sealed_frame_crosses_as_it_is_or_not_at_all() {
    let nats = Nats::start("");
    let [near, far] = [(); 2].map(|()| Host::join(&nats, &both_ways("'/a', '/sites'")));
    let site = Host::join(&nats, &format!("mount = '/sites/alpha'\n{}", both_ways("'/a'")));
    near.reach("/sites", &far, "/sites");
    near.reach("/sites/alpha/a", &site, "/a");
    let (sender, mut plain) = (near.bus.sealing().connect().unwrap(), nats.client("fims.a.>"));
    let mut listener = subscribed(&far.bus.sealing(), "/a/x");

    sender.send(&Message::new("get", "/a/x").replyto("/me")).unwrap();
    send(&sender, "set", "a//x/", "secret");
    assert_eq!(next(&mut listener).body(), b"secret");
    assert!(plain.receive().payload.starts_with(b"\xf5FIM"));
    near.await_loss("export", "sealed", 1);

    send(&sender, "set", "/sites/alpha/a/x", "");
    site.await_loss("import", "sealed", 1);
    send(&site.bus.sealing().connect().unwrap(), "set", "/a/x", "");
    until("it is counted", || site.lost("export", "sealed") == 1);
}

#[test]
fn what_the_access_rules_deny_is_counted() {
    let nats = Nats::start("");
    let rule = "[[allow]]\neveryone = true\nsubscribe = ['/a', '/_reply']\nsend = ['/a/open']\nstats = true";
    let host = Host::start_with(&file(&both_ways("'/a'"), &nats.address), |config, folder| {
        config.access = Some(AccessRules::load(&folder.file("rules", rule)).unwrap())
    });
    host.await_import(&nats, "/a/open");
    let mut plain = nats.client("none");
    plain.publish("fims.a.shut", &[], "");
    host.await_loss("import", "denied", 1);
}
