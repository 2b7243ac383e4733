//! Servers that die, hang and come back.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use fims_client::{Features, Message};
use fims_testkit::{Bus, Process};
use rustix::process::Signal;

use crate::host::{Host, next, send};
use crate::nats::Nats;
use crate::{PATIENCE, both_ways, file, program, selector, until};

/// For a command to pass `stale_after = '1s'`, there is nothing to wait for but time.
const LONG_ENOUGH_TO_GO_STALE: Duration = Duration::from_millis(1500);

pub fn cluster_with(settings: [&str; 3]) -> [Nats; 3] {
    let mut routes = Vec::new();
    let nodes = settings.map(|settings| {
        let cluster =
            format!("name: test, listen: \"127.0.0.1:-1\", routes: [{}]", routes.join(","));
        let node = Nats::start(&format!("{settings}\ncluster {{ {cluster} }}"));
        let address = node.process.logged_after("Listening for route connections on ");
        routes.push(format!("\"nats://{address}\""));
        node
    });
    until("the first knows the others", || {
        let mut greeting = String::new();
        BufReader::new(TcpStream::connect(&nodes[0].address).unwrap())
            .read_line(&mut greeting)
            .unwrap();
        nodes.iter().all(|node| greeting.contains(&node.address))
    });
    nodes
}

#[test]
fn killing_the_node_in_use_loses_only_what_is_counted() {
    for victim in 0..2 {
        let nodes = cluster_with([""; 3]);
        // Each is given one node, and learns of the others from that.
        let hosts = [0, 1].map(|index| Host::join(&nodes[index], &both_ways("'/a'")));
        let [near, far] = &hosts;
        near.reach("/a", far, "/a");
        hosts.iter().for_each(|host| host.await_import(&nodes[2], "/a"));
        let mut listener = far.bus.listener("/a/count");
        let (sender, mut sent, mut heard) = (near.bus.client(), 0, Vec::new());
        let mut send_one = |timeout| {
            sent += 1;
            send(&sender, "set", "/a/count", &sent.to_string());
            while let Ok(message) = listener.receive(Some(timeout)) {
                heard.push(str::from_utf8(message.body).unwrap().parse::<u64>().unwrap());
                if heard.last() == Some(&sent) {
                    return true;
                }
            }
            false
        };
        assert!(send_one(PATIENCE));
        // These are certain to die with the node.
        nodes[victim].process.signal(Signal::STOP);
        assert!((0..50).all(|_| !send_one(Duration::ZERO)));
        until("they have left", || near.exported() + near.lost("export", "nats_away") > 50);
        nodes[victim].process.signal(Signal::KILL);
        until("one crosses again", || send_one(Duration::from_millis(50)));
        assert!((0..100).all(|_| send_one(PATIENCE)));

        assert!(heard.is_sorted_by(|a, b| a < b), "{heard:?}");
        assert!(far.lost("import", "missing") > 0);
        assert_eq!(heard.len() as u64 + far.lost("import", "missing"), sent);
        assert_eq!(
            [victim, 1 - victim].map(|index| hosts[index].metric("connections_total")),
            [2, 1]
        );
    }
}

#[test]
fn while_nats_is_away_the_bus_runs_and_only_the_newest_pubs_are_kept() {
    // An address of its own, so that no other test is given the port meanwhile.
    let nats = Nats::start_at("127.0.9.1:-1", "");
    let [near, far] = Host::pair(&nats, "");
    let (sender, mut local, mut remote) =
        (near.bus.client(), near.bus.listener("/a"), far.bus.listener("/a"));
    let address = nats.address.clone();
    drop(nats);
    near.gateway.logged("cannot connect to NATS");
    assert_eq!(near.metric("connected"), 0);
    for _ in 0..100 {
        send(&sender, "set", "/a", "old");
        assert_eq!(next(&mut local).body(), b"old");
    }
    for (uri, body) in [("/a/x", "1"), ("/a/y", "2"), ("/a//x", "3")] {
        send(&sender, "pub", uri, body);
    }
    until("they are counted", || near.lost("export", "nats_away") == 101);

    // Only once the other host is back may this one find the server.
    let mut nats = None;
    near.gateway.while_stopped(|| {
        nats = Some(Nats::start_at(&address, ""));
        far.await_import(nats.as_ref().unwrap(), "/a");
    });
    until("it is connected", || near.metric("connected") == 1);
    send(&sender, "pub", "/a/y", "4");
    assert_eq!([(); 3].map(|()| next(&mut remote).body().to_vec()), [b"2", b"3", b"4"]);
    assert_eq!(near.lost("export", "nats_away"), 101);
}

#[test]
fn a_hung_server_delays_nobody_and_only_pubs_outlast_it() {
    let nats = Nats::start_at("127.0.9.2:-1", "");
    let near = Host::join(&nats, &selector("export", "'/a'"));
    nats.process.signal(Signal::STOP);
    let sender = near.bus.with(Features::LOSSLESS).connect().unwrap();
    // The first value dies with the connection, and the second gives way in the queue.
    let flood = || (0..500).for_each(|_| send(&sender, "set", "/a", &"x".repeat(64 << 10)));
    send(&sender, "pub", "/a/written", "/a/written");
    until("the server has unread bytes", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = sockets.lines().map(|row| Vec::from_iter(row.split_whitespace()));
        rows.any(|row| row[1].starts_with("0209007F") && !row[4].ends_with(":00000000"))
    });
    flood();
    near.gateway.logged("as queue_full");
    send(&sender, "pub", "/a/shed", "/a/shed");
    flood();
    // What is not exported takes no room.
    (0..200).for_each(|_| send(&sender, "del", "/a", &"x".repeat(64 << 10)));
    (0..200).for_each(|_| send(&sender, "set", "/_reply/local", &"x".repeat(64 << 10)));
    sender.flush().unwrap();
    near.gateway.logged("has lost NATS");
    near.gateway.logged("may or may not have arrived");
    until("they are counted", || {
        near.exported() + near.lost("export", "queue_full") + near.lost("export", "nats_away")
            == 1000
    });

    let (address, before) = (nats.address.clone(), near.exported());
    near.gateway.signal(Signal::STOP);
    drop(nats);
    let nats = Nats::start_at(&address, "");
    let mut plain = nats.client(">");
    near.gateway.signal(Signal::CONT);
    until("it is connected", || near.metric("connected") == 1);
    send(&sender, "pub", "/a", "new");
    for body in ["/a/written", "/a/shed", "new"] {
        assert_eq!(plain.receive().payload, body.as_bytes());
    }
    until("they are counted", || near.exported() == before + 3);
}

#[test]
fn a_command_that_was_delayed_anywhere_is_dropped_and_a_value_is_not() {
    for place in 0..3 {
        let nats = Nats::start("");
        let [near, far] = Host::pair(&nats, "stale_after = '1s'");
        let (sender, mut listener) = (near.bus.client(), far.bus.listener("/a"));
        [&near.gateway, &nats.process, &far.gateway][place].while_stopped(|| {
            ["set", "pub"].iter().for_each(|method| send(&sender, method, "/a", ""));
            std::thread::sleep(LONG_ENOUGH_TO_GO_STALE);
        });
        assert_eq!(next(&mut listener).method(), b"pub");
        match place {
            0 => near.await_loss("export", "stale", 1),
            _ => far.await_loss("import", "stale", 1),
        }
    }
}

#[test]
fn a_plain_clients_command_goes_stale_while_the_broker_or_the_gateway_is_stopped() {
    let nats = Nats::start("");
    let bus = Bus::spawn(|socket| {
        let mut command = Command::new(program("fims_server"));
        command.arg("--socket").arg(socket).stderr(std::process::Stdio::piped());
        command
    });
    bus.wait_until_listening();
    let rules = format!("stale_after = '100ms'\n{}", selector("import", "'/a'"));
    bus.folder.file("bridge", file(&rules, &nats.address));
    let flags = ["--listen=127.0.0.1:0", "--bridge=bridge"];
    let gateway = Process::start(&mut bus.command(program("fims-gateway"), &flags));
    gateway.logged("is connected to NATS");
    let (mut listener, mut plain) = (bus.listener("/a"), nats.client("none"));
    for stopped in [&*bus, &gateway] {
        stopped.while_stopped(|| {
            std::thread::sleep(Duration::from_millis(50));
            plain.publish("fims.a", &["Fims-Method: set"], "");
            plain.publish("fims.a", &[], "");
            std::thread::sleep(Duration::from_millis(400));
        });
        assert_eq!(next(&mut listener).method(), b"pub");
    }
    gateway.logged("as stale, 2 so far");
}

#[test]
fn clocks_that_differ_are_named_and_can_be_left_out() {
    let nats = Nats::start("");
    let hosts = ["", "clocks_agree = false\n"]
        .map(|line| Host::join(&nats, &(line.to_owned() + &selector("import", "'/a'"))));
    hosts.iter().for_each(|host| host.await_import(&nats, "/a"));
    let [mut trusting, mut wary] = hosts.each_ref().map(|host| host.bus.listener("/a"));
    let mut plain = nats.client("none");
    plain.publish("fims.a", &["Fims-Method: set", "Fims-Stamp: 1-1-1-0"], "behind");
    plain.publish(
        "fims.a",
        &["Fims-Method: set", &format!("Fims-Stamp: 2-1-1-{}", u64::MAX)],
        "ahead",
    );
    assert_eq!([next(&mut trusting).body(), next(&mut wary).body()], [&b"ahead"[..], b"behind"]);
    hosts[0].gateway.logged("clocks differ");
    hosts[0].gateway.logged("ms ahead");
}

#[test]
fn headers_that_cannot_be_read_cost_only_their_message() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &selector("import", "'/a'"));
    host.await_import(&nats, "/a");
    let mut plain = nats.client("none");
    plain.publish("fims.a", &["no colon"], "");
    plain.publish("fims.a", &["Fims-Method: pub", "Fims-Method: set"], "");
    host.await_loss("import", "malformed", 2);
    host.await_import(&nats, "/a");
    assert_eq!(host.metric("connections_total"), 1);
}

#[test]
fn the_bridge_outlasts_its_broker() {
    let nats = Nats::start("");
    let [near, mut far] = Host::pair(&nats, "");
    far.bus.stop();
    far.gateway.logged("has lost the broker");
    send(&near.bus.client(), "set", "/a/old", "");
    far.gateway.logged("the last was for /a/old");
    far.bus.start_again();
    near.reach("/a", &far, "/a");
    far.reach("/a", &near, "/a");
    assert!(far.gateway.log().contains("as bus_away"));
}

#[test]
fn a_gateway_that_is_stopped_passes_on_what_it_has() {
    let nats = Nats::start("");
    let (mut host, mut plain) = (Host::join(&nats, &selector("export", "'/a'")), nats.client(">"));
    let sender = host.bus.client();
    host.gateway.signal(Signal::STOP);
    (0..1500).for_each(|number| send(&sender, "pub", "/a", &number.to_string()));
    sender.flush().unwrap();
    host.gateway.signal(Signal::TERM);
    host.gateway.signal(Signal::CONT);
    (0..1500).for_each(|number| assert_eq!(plain.receive().payload, number.to_string().as_bytes()));
    let (status, log) = host.gateway.wait();
    assert!(status.success() && log.contains("exported 1500, imported 0 and lost 0"), "{log}");
}

#[test]
fn a_gateway_that_is_woken_only_to_stop_passes_no_stale_command() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &format!("stale_after = '1s'\n{}", selector("export", "'/a'")));
    let (sender, mut plain) = (host.bus.client(), nats.client(">"));
    host.gateway.signal(Signal::STOP);
    (0..1500).for_each(|_| send(&sender, "set", "/a", "old"));
    send(&sender, "pub", "/a", "value");
    sender.flush().unwrap();
    std::thread::sleep(LONG_ENOUGH_TO_GO_STALE);
    host.gateway.signal(Signal::TERM);
    host.gateway.signal(Signal::CONT);
    assert_eq!(plain.receive().payload, b"value");
    host.gateway.logged("exported 1, imported 0 and lost 1500");
}

#[test]
fn a_gateway_starts_and_stops_without_nats() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut host = Host::start(&file(&both_ways("'/a'"), silent.local_addr().unwrap()));
    host.bus.client().send(&Message::new("get", "/a").replyto("/me")).unwrap();
    host.await_loss("export", "nats_away", 1);
    host.gateway.signal(Signal::TERM);
    let (status, log) = host.gateway.wait();
    assert!(status.success() && log.contains("exported 0, imported 0 and lost 1"), "{log}");
}
