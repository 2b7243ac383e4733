//! Order: within a sender, between one-shot senders, and across moves between workers.

use fims_client::Features;

use crate::raw::{Raw, number_in, numbered};
use crate::server::{Server, eventually, while_repeating};

on_each_driver!(
    a_sender_keeps_its_order_across_prefixes_sizes_and_its_move,
    one_shot_senders_keep_their_order,
    senders_that_came_and_went_unseen_keep_their_order,
    closing_with_unread_input_loses_nothing_sent,
    a_flood_does_not_starve_a_quiet_sender,
    adaptive_placement_keeps_a_quiet_bus_on_one_worker,
);

fn a_sender_keeps_its_order_across_prefixes_sizes_and_its_move(driver: &str) {
    let server = Server::start(driver);
    let mut listener = server.listener(&["/"]);
    for _ in 0..6 {
        let sender = server.raw();
        (0..500).for_each(|n| {
            sender.send(
                "set",
                &format!("/p{}", n % 17),
                &numbered(n, if n % 50 == 9 { 40_000 } else { 9 }),
            )
        });
        assert!((0..500).all(|n| number_in(listener.receive().body) == n));
    }
}

fn one_shot_senders_keep_their_order(driver: &str) {
    for placement in ["adaptive", "spread"] {
        let server = Server::with(driver, &["--placement", placement]);
        let mut listener = server.listener(&["/a"]);
        let mut sent = 0;
        for count in [1, 1, 2, 150, 1].into_iter().cycle().take(200) {
            let sender = server.raw();
            (sent..sent + count).for_each(|n| sender.send("set", "/a", &numbered(n, 0)));
            sent += count;
        }
        assert!((0..sent).all(|n| number_in(listener.receive().body) == n), "{placement}");
    }
}

fn senders_that_came_and_went_unseen_keep_their_order(driver: &str) {
    let server = Server::start(driver);
    let mut listener = server.listener(&["/a"]);
    server.while_stopped(|| {
        for sender in 0..10 {
            let hasty = Raw::dial(&server.socket).unwrap();
            hasty.send_packet(b"\x01\0\0\0\x80\x1a\x0e\0");
            hasty.send_packet(b"hasty");
            (0..100).for_each(|n| hasty.send("set", "/a", &numbered(sender * 100 + n, 0)));
        }
    });
    assert!((0..1000).all(|n| number_in(listener.receive().body) == n));
}

fn closing_with_unread_input_loses_nothing_sent(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, sender, mut other) =
        (server.listener(&["/a"]), server.listener(&["/in"]), server.raw());
    other.send("pub", "/in", b"");
    other.sync();
    server.while_stopped(move || (0..100).for_each(|n| sender.send("set", "/a", &numbered(n, 0))));
    assert!((0..100).all(|n| number_in(listener.receive().body) == n));
}

/// Judged by places in the stream, not by time.
fn a_flood_does_not_starve_a_quiet_sender(driver: &str) {
    let server = Server::with(driver, &["--workers", "1"]);
    let mut listener = server.listener(&["/a"]);
    let (flooders, quiet) = ([(); 3].map(|()| server.listener(&["/x"])), server.listener(&["/x"]));
    server.while_stopped(|| {
        flooders.iter().for_each(|flooder| (0..400).for_each(|_| flooder.send("pub", "/a", b"")));
        quiet.send("set", "/a", b"");
    });
    let place = (0..1201).position(|_| listener.receive().method == b"set").unwrap();
    assert!(place <= 200, "it came after {place} of 1200");
}

fn adaptive_placement_keeps_a_quiet_bus_on_one_worker(driver: &str) {
    let server = Server::with(driver, &["--placement", "adaptive"]);
    let _listeners = [(); 5].map(|()| server.listener(&["/a"]));
    server.assert_routes();
    assert!(server.stats().clients.iter().all(|client| client.worker == 0));
}

/// It needs a worker that really has a core to itself, so it runs apart from the other tests.
#[test]
#[ignore = "scripts/test runs it alone"]
fn alone_adaptive_placement_shares_load_and_gathers_again() {
    let server = Server::with(
        "auto",
        &["--placement", "adaptive", "--workers", "2", "--backlog-bytes", "64KiB"],
    );
    // Fan-out makes the broker's work far more than its senders'.
    let _stuck: Vec<_> = (0..200).map(|_| server.listener(&["/a"])).collect();
    let mut senders = [(); 2].map(|()| server.raw());
    let watcher = server.client("watcher", Features::STATS);
    let is_shared = || watcher.stats().unwrap().clients.iter().any(|client| client.worker == 1);
    while_repeating(senders.iter().map(|sender| |_| sender.send("pub", "/a", b"1")), || {
        eventually("a sender has moved", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            is_shared().then_some(())
        })
    });
    eventually("it has come home", || {
        senders.iter_mut().for_each(Raw::sync);
        std::thread::sleep(std::time::Duration::from_millis(100));
        (!is_shared()).then_some(())
    });
}
