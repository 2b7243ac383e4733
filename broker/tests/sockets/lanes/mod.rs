//! Lanes, among clients on their sockets.

mod faults;
mod takeovers;
mod unread;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fims_client::{Client, Error, Features, Message};
use rustix::process::Signal;

use crate::raw::{Raw, number_in, numbered};
use crate::server::{PATIENCE, Server};

on_each_driver!(
    lane_batch_and_plain_clients_hear_each_other_at_every_size,
    a_stopped_reader_has_no_more_in_its_lane_than_in_a_socket_and_is_told_its_gaps,
    a_lossless_sender_that_has_left_is_still_held_and_read_to_its_end,
    one_shot_senders_keep_their_order,
    no_send_succeeds_and_is_lost_in_a_shutdown,
    idle_lanes_cost_no_cpu_and_little_memory,
);

/// More than a subscriber's ring and a backlog of 64 KiB take. The rest is under half of the sender's
/// ring, since a sender that has once found that full sleeps until it is half empty.
const HELD_FRAMES: usize = 2950;

fn on_lane(server: &Server, features: Features, uris: &[&str]) -> Client {
    let options = server.options_with_only("on-lane", features | Features::FLUSH);
    let client = options.send_timeout(PATIENCE).connect().unwrap();
    assert!(client.has_lane());
    client.subscribe(uris.iter().copied()).unwrap();
    client
}

fn send(client: &Client, numbers: std::ops::Range<usize>, bytes: usize) {
    numbers
        .for_each(|n| client.send(&Message::new("set", "/a").body(&numbered(n, bytes))).unwrap());
}

fn lanes_resident_kib(server: &Server) -> Vec<u64> {
    let paths = std::fs::read_dir(format!("/proc/{}/fd", server.pid()))
        .unwrap()
        .map(|it| it.unwrap().path());
    let is_lane = |path: &PathBuf| {
        path.read_link().is_ok_and(|it| it.to_string_lossy().contains("fims-lane"))
    };
    paths.filter(is_lane).map(|path| path.metadata().unwrap().blocks() / 2).collect()
}

#[track_caller]
fn next_number(client: &mut Client) -> usize {
    number_in(client.receive(Some(PATIENCE)).unwrap().body)
}

fn lane_batch_and_plain_clients_hear_each_other_at_every_size(driver: &str) {
    let server = Server::start(driver);
    let connect = |(features, has_lane)| (*server).with(features).lane(has_lane).connect().unwrap();
    let kinds =
        [Features::empty(), Features::BATCH].map(|one| [(one, true), (one, false)]).concat();
    let mut listeners: Vec<_> = kinds.iter().copied().map(connect).collect();
    listeners.iter().for_each(|listener| listener.subscribe(["/a"]).unwrap());
    for sender in kinds.iter().copied().map(connect) {
        let largest = sender.max_message_size() - 12 - "set/atest".len();
        for (count, bytes) in [(3000, 12), (50, 5000), (10, 70_000), (3, largest)] {
            let mut batch = sender.batch();
            for body in (0..count).map(|n| numbered(n, bytes)) {
                batch.send(&Message::new("set", "/a").body(&body)).unwrap();
            }
            drop(batch);
            for listener in &mut listeners {
                (0..count).for_each(|n| {
                    assert!(listener.receive(Some(PATIENCE)).unwrap().body == numbered(n, bytes))
                });
            }
        }
    }
    assert_eq!(server.stats().clients[..4].iter().filter(|one| one.has_lane).count(), 2);
}

fn a_stopped_reader_has_no_more_in_its_lane_than_in_a_socket_and_is_told_its_gaps(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "100KiB"]);
    let mut slow = on_lane(&server, Features::GAP, &["/a"]);
    let sender = on_lane(&server, Features::empty(), &[]);
    send(&sender, 0..10_000, 1);
    sender.flush().unwrap();
    let counted = server.stats().clients[0].outbound;
    assert!((1000..2400).contains(&counted.written) && counted.queued > 0, "{counted:?}");
    let (mut next, mut shed) = (0, 0);
    while next + shed < 10_000 {
        match slow.receive(Some(PATIENCE)) {
            Err(Error::Gap { shed: more }) => shed += more as usize,
            message => assert_eq!(number_in(message.unwrap().body), {
                next += 1;
                next - 1 + shed
            }),
        }
    }
    assert!(shed > 0 && shed as u64 == counted.shed.backlog_full);
}

fn a_lossless_sender_that_has_left_is_still_held_and_read_to_its_end(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "64KiB", "--hold-timeout", "1h"]);
    let mut slow = on_lane(&server, Features::empty(), &["/a"]);
    let sender = on_lane(&server, Features::LOSSLESS, &[]);
    let stats = server.client("stats", Features::STATS);
    send(&sender, 0..HELD_FRAMES, 100);
    drop(sender);
    fims_testkit::until("it is held", || stats.stats().unwrap().outbound.queued_bytes > 32 << 10);
    assert!(stats.stats().unwrap().inbound.routed < HELD_FRAMES as u64);
    (0..HELD_FRAMES).for_each(|n| assert_eq!(next_number(&mut slow), n));
}

fn one_shot_senders_keep_their_order(driver: &str) {
    let server = Server::start(driver);
    let mut listener = server.listener(&["/a"]);
    for round in 0..20 {
        let first = on_lane(&server, Features::empty(), &[]);
        let mut second = None;
        server.while_stopped(|| {
            send(&first, 0..100, 1000);
            drop(first);
            second = Raw::dial(&server.socket).ok();
        });
        let mut second = second.unwrap();
        second.shake_hands(b"second");
        second.send("set", "/a", b"100");
        (0..=100).for_each(|n| assert_eq!(number_in(listener.receive().body), n, "{round}"));
    }
}

fn no_send_succeeds_and_is_lost_in_a_shutdown(driver: &str) {
    let mut server = Server::with(driver, &["--backlog-bytes", "200MiB"]);
    let mut listener = on_lane(&server, Features::empty(), &["/a"]);
    let sender = on_lane(&server, Features::empty(), &[]);
    std::thread::scope(|scope| {
        let send = |n: &usize| sender.send(&Message::new("set", "/a").body(&numbered(*n, 20)));
        let sending = scope.spawn(move || (0..).take_while(|n| send(n).is_ok()).count());
        let mut heard = 0;
        while let Ok(message) = listener.receive(Some(PATIENCE)) {
            assert_eq!(number_in(message.body), heard);
            heard += 1;
            if heard == 100 {
                server.signal(Signal::TERM);
            }
        }
        assert_eq!(sending.join().unwrap(), heard);
    });
    assert!(server.exit_status().success());
}

fn idle_lanes_cost_no_cpu_and_little_memory(driver: &str) {
    let server = Server::start(driver);
    let mut clients: Vec<_> =
        (0..30).map(|_| on_lane(&server, Features::empty(), &["/a"])).collect();
    for n in 0..200 {
        send(&clients[0], n..n + 1, 500);
        clients[1..].iter_mut().for_each(|client| assert_eq!(next_number(client), n));
    }
    fims_testkit::until("it stays asleep", || {
        let before = server.context_switches();
        let heard = clients[0].receive_until(Instant::now() + Duration::from_millis(300));
        matches!(heard, Err(Error::TimedOut)) && server.context_switches() == before
    });
    assert!(server.threads("stat").iter().all(|stat| stat.contains(") S ")));
    let lanes = lanes_resident_kib(&server);
    assert!(lanes.len() == 30 && lanes.iter().all(|&kib| kib <= 48), "{lanes:?}");
}

#[test]
fn a_client_that_is_granted_no_lane_works_on_its_socket_and_learns_why() {
    for (flag, why) in [("--no-lane", "--no-lane"), ("--max-lanes=1", "all 1 are in use")] {
        let server = Server::with("auto", &[flag]);
        let (first, mut second) = ((*server).client(), (*server).listener("/a"));
        assert!(!second.has_lane() && second.why_no_lane().contains(why));
        send(&first, 7..8, 1);
        assert_eq!(next_number(&mut second), 7);
        let had_lane = first.has_lane();
        drop(first);
        server.stats_when("it has gone", |stats| stats.clients.iter().all(|one| !one.has_lane));
        assert_eq!([had_lane, (*server).client().has_lane()], [flag != "--no-lane"; 2]);
    }
}

#[test]
fn a_slow_reader_of_frames_that_came_together_is_seen_to_make_progress() {
    let server = Server::with("auto", &["--backlog-bytes", "64KiB", "--hold-timeout", "1s"]);
    let mut slow = on_lane(&server, Features::RECEIPTS, &["/a"]);
    let sender = on_lane(&server, Features::LOSSLESS, &[]);
    send(&sender, 0..HELD_FRAMES, 10);
    for n in 0..HELD_FRAMES {
        assert_eq!(next_number(&mut slow), n);
        std::thread::sleep(Duration::from_millis(if n < 50 { 50 } else { 0 }));
    }
    assert!(!server.log().contains("for too long"));
}
