//! A request's time-out crosses with it.

use std::time::{Duration, Instant, SystemTime};

use fims_client::Message;
use rustix::process::Signal;

use crate::both_ways;
use crate::host::{Host, next, send};
use crate::nats::Nats;

fn unix_ms() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

#[test]
fn another_host_and_a_plain_client_are_given_the_time_left() {
    let nats = Nats::start("");
    let [near, far] = Host::pair(&nats, "");
    let (caller, mut responder, mut plain) =
        (near.bus.client(), far.bus.listener("/a"), nats.client("fims.a"));
    let _pending =
        caller.start_request(&Message::new("get", "/a"), Duration::from_secs(50)).unwrap();
    send(&caller, "set", "/a", "");
    let left = next(&mut responder).deadline().unwrap() - Instant::now();
    assert!((20..=50).contains(&left.as_secs()), "{left:?}");
    assert_eq!(next(&mut responder).deadline(), None);

    let left_ms: u64 = plain.receive().headers["Fims-Timeout"].parse().unwrap();
    assert!((20_000..=50_000).contains(&left_ms), "{left_ms}");
    assert!(!plain.receive().headers.contains_key("Fims-Timeout"));
}

#[test]
fn a_plain_client_can_give_a_time_out_and_a_clock_that_is_behind_takes_nothing_from_it() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &format!("stale_after = '10m'\n{}", both_ways("'/a'")));
    host.await_import(&nats, "/a");
    let (mut listener, mut plain) = (host.bus.listener("/a"), nats.client("none"));
    let behind = format!("90000\r\nFims-Stamp: 1-1-1-{}", unix_ms() - 100_000);
    for timeout in [&behind, "90000", "0", "5s", "1\r\nFims-Timeout: 9", &u64::MAX.to_string()] {
        plain.publish("fims.a", &["Fims-Method: set", &format!("Fims-Timeout: {timeout}")], "");
    }
    plain.publish("fims.a", &["Fims-Timeout: 0"], "");
    for seconds in [90, 90, 31_536_000] {
        let left = (next(&mut listener).deadline().unwrap() - Instant::now()).as_secs();
        assert!((seconds - 30..=seconds).contains(&left), "{left} {seconds}");
    }
    assert_eq!(next(&mut listener).method(), b"pub");
    host.await_loss("import", "expired", 1);
    host.await_loss("import", "malformed", 2);
}

#[test]
fn a_request_expires_while_either_bridge_is_stopped() {
    let nats = Nats::start("");
    let [near, far] = Host::pair(&nats, "");
    let (caller, mut responder) = (near.bus.client(), far.bus.listener("/a"));
    for (stopped, direction) in [(&near, "export"), (&far, "import")] {
        stopped.gateway.while_stopped(|| {
            let pending = caller.start_request(&Message::new("set", "/a"), Duration::from_secs(2));
            assert!(pending.unwrap().wait().is_err());
            std::thread::sleep(Duration::from_millis(500));
        });
        send(&caller, "set", "/a", "next");
        assert_eq!(next(&mut responder).body(), b"next");
        stopped.await_loss(direction, "expired", 1);
    }
}

#[test]
fn a_request_expires_in_the_bridges_own_queue() {
    let nats = Nats::start("");
    let host = Host::join(&nats, &both_ways("'/a'"));
    let (caller, mut plain) = (host.bus.client(), nats.client("fims.a.command"));
    nats.process.signal(Signal::STOP);
    // More than the bridge gives NATS unconfirmed.
    (0..60).for_each(|_| send(&caller, "pub", "/a", &"x".repeat(100_000)));
    let pending = caller.start_request(&Message::new("set", "/a/command"), Duration::from_secs(1));
    assert!(pending.unwrap().wait().is_err());
    nats.process.signal(Signal::CONT);
    send(&caller, "set", "/a/command", "next");
    assert_eq!(plain.receive().payload, b"next");
    host.await_loss("export", "expired", 1);
}
