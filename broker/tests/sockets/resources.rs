//! Processor time, memory and descriptors. `--nocapture` shows the figures.
//!
//! The tests named `at_scale` are left out under emulation.

use std::time::Duration;

use fims_client::Features;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::raw::{Raw, number_in, numbered};
use crate::server::{Server, eventually};

on_each_driver!(
    an_idle_broker_sleeps_and_is_small,
    the_descriptor_limit_causes_no_spin_and_passes,
    at_scale_stopped_subscribers_cost_no_more_than_the_budget,
    at_scale_connections_leave_nothing_behind,
    at_scale_ten_thousand_connections_work_at_once,
);

/// Long enough to see a spin or a tick.
const OBSERVATION: Duration = Duration::from_millis(1200);

pub fn allow_descriptors(count: u64) {
    let limit = getrlimit(Resource::Nofile);
    assert!(
        limit.maximum.is_none_or(|most| most >= count),
        "this test needs `ulimit -Hn` of {count}"
    );
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

pub fn wait_until_asleep(server: &Server) {
    eventually("no thread runs at all", || {
        let before = (server.context_switches(), server.cpu_ticks());
        std::thread::sleep(OBSERVATION);
        (before == (server.context_switches(), server.cpu_ticks())).then_some(())
    });
}

fn an_idle_broker_sleeps_and_is_small(driver: &str) {
    let server = Server::with(driver, &["--workers", "2"]);
    let mut clients: Vec<_> = (0..30).map(|n| server.listener(&[&format!("/c{n}")])).collect();
    // The largest messages must not leave the receive buffers resident.
    let body = vec![1; clients[0].max_message_size - 100];
    for n in 0..60 {
        clients[n % 30].send("set", &format!("/c{}", (n + 1) % 30), &body);
        clients[(n + 1) % 30].receive();
    }
    wait_until_asleep(&server);
    println!("{driver}: {} KiB resident with 30 clients", server.resident_kib());
    assert!(server.resident_kib() < 16 << 10);
}

fn the_descriptor_limit_causes_no_spin_and_passes(driver: &str) {
    let server = crate::startup::under_ulimit("-n 40", &["--io", driver, "--workers", "2"]);
    let mut early = server.raw();
    let mut crowd: Vec<_> = (0..60).map(|_| Raw::dial(&server.socket).unwrap()).collect();
    server.logged("cannot accept connections");
    let before = server.cpu_ticks();
    std::thread::sleep(OBSERVATION);
    assert!(server.cpu_ticks() - before < 20);
    early.sync();
    let mut last = crowd.pop().unwrap();
    drop(crowd);
    last.shake_hands(b"patient");
    last.sync();
    server.logged("accepting connections again");
}

fn at_scale_stopped_subscribers_cost_no_more_than_the_budget(driver: &str) {
    const BUDGET_KIB: u64 = 32 << 10;
    allow_descriptors(2000);
    // Each subscriber first fills its socket, so this takes about 2 GB of the kernel's memory.
    let server = Server::with(driver, &["--workers", "2", "--total-backlog-bytes", "32MiB"]);
    let _stopped: Vec<_> =
        (0..1000).map(|n| server.listener(&["/all", &format!("/own/{n}")])).collect();
    let (mut healthy, mut sender) = (server.listener(&["/all", "/own"]), server.raw());
    let before = server.resident_kib();
    // Frames that all share, and then frames that none does, which is the costly case.
    let shared = (0..60).map(|_| ("/all".to_owned(), 33_000));
    let own = (0..40_000).map(|n| (format!("/own/{}", n % 1000), 2000));
    for (n, (uri, bytes)) in shared.chain(own).enumerate() {
        sender.send("pub", &uri, &numbered(n, bytes));
        assert_eq!(number_in(healthy.receive().body), n);
    }
    sender.sync();
    let (grown, stats) = (server.resident_kib() - before, server.stats());
    println!("{driver}: 1,000 stopped subscribers took {grown} KiB of a budget of {BUDGET_KIB}");
    assert!(stats.outbound.shed.total_backlog_full > 10_000);
    assert!(stats.total_backlog_bytes <= BUDGET_KIB << 10);
    assert!(grown < BUDGET_KIB * 5 / 4);
}

fn at_scale_connections_leave_nothing_behind(driver: &str) {
    let server = Server::with(driver, &["--workers", "2"]);
    let watcher = server.client("watcher", Features::STATS);
    let come_and_go = |count: usize| {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    (0..count / 4).for_each(|n| {
                        server.raw().send("sub", "", &crate::raw::list(&[&format!("/{n}/x")]))
                    })
                });
            }
        });
        eventually("all have gone", || (watcher.stats().unwrap().clients.len() == 1).then_some(()));
        wait_until_asleep(&server);
        (server.descriptors(), server.resident_kib())
    };
    let (descriptors, resident) = come_and_go(1000);
    let after = come_and_go(100_000);
    println!(
        "{driver}: {descriptors} descriptors and {resident} KiB before 100,000 connections, {after:?} after"
    );
    assert!(after.0 == descriptors && after.1 < resident + 1024);
}

fn at_scale_ten_thousand_connections_work_at_once(driver: &str) {
    // Three of these at once would need three times the descriptors.
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    allow_descriptors(17_000);
    let server = Server::with(driver, &["--workers", "2"]);
    let before = server.resident_kib();
    let mut clients: Vec<_> = (0..10_000).map(|n| server.listener(&[&format!("/c/{n}")])).collect();
    (0..10_000)
        .for_each(|n| clients[n].send("set", &format!("/c/{}", (n + 1) % 10_000), &numbered(n, 0)));
    assert!((0..10_000).all(|n| number_in(clients[(n + 1) % 10_000].receive().body) == n));
    let bytes_each = (server.resident_kib() - before) * 1024 / 10_000;
    println!("{driver}: {bytes_each} bytes for each of 10,000 connections");
    assert!(bytes_each < 3000);
}

#[test]
fn a_limit_on_file_size_leaves_clients_on_their_sockets() {
    let server = Server::start("auto");
    let limit = rustix::process::Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) };
    rustix::process::prlimit(Some(server.pid()), rustix::process::Resource::Fsize, limit).unwrap();
    assert!(!(*server).client().has_lane());
    server.assert_routes();
}
