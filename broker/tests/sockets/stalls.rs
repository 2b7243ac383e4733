//! Deadlines that must not run against the wrong party. The sleeps are the stalls themselves.

use std::thread::sleep;
use std::time::Duration;

use fims_client::{Features, Message};
use rustix::process::Signal;

use crate::raw::{Raw, number_in, numbered};
use crate::server::{Server, eventually};

on_each_driver!(
    handshakes_that_were_made_during_a_stall_count,
    a_stall_does_not_use_up_the_time_to_drain,
    a_sender_is_held_for_a_reader_that_is_slow_but_steady,
);

fn handshakes_that_were_made_during_a_stall_count(driver: &str) {
    let server = Server::with(driver, &["--handshake-timeout", "2s"]);
    let mut listener = server.listener(&["/a"]);
    let mut newcomers: Vec<_> = (0..100).map(|_| Raw::dial(&server.socket).unwrap()).collect();
    let greetings: Vec<_> = newcomers.iter_mut().map(|one| one.packet().to_vec()).collect();
    let mut silent = newcomers.pop().unwrap();
    server.while_stopped(|| {
        for (newcomer, greeting) in newcomers.iter().zip(&greetings) {
            newcomer.send_packet(greeting);
            newcomer.send_packet(b"prompt");
            newcomer.send("set", "/a", b"1");
        }
        sleep(Duration::from_millis(2200));
    });
    assert!(silent.packet().is_empty());
    newcomers.iter_mut().for_each(Raw::sync);
    assert_eq!(listener.uris_so_far().len(), 99);
}

fn a_stall_does_not_use_up_the_time_to_drain(driver: &str) {
    let mut server = Server::start(driver);
    let (mut listener, mut sender) = (server.listener(&["/a"]), server.raw());
    (0..700).for_each(|n| sender.send("set", "/a", &numbered(n, 10_000)));
    sender.sync();
    server.signal(Signal::TERM);
    eventually("sends fail", || sender.try_send(b"").err());
    server.while_stopped(|| sleep(Duration::from_millis(3200)));
    assert!((0..700).all(|n| number_in(listener.receive().body) == n));
    assert!(server.exit_status().success());
}

/// Its socket reports room far more rarely than the time-out.
fn a_sender_is_held_for_a_reader_that_is_slow_but_steady(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "100KiB", "--hold-timeout", "1s"]);
    let (mut listener, sender) =
        (server.listener(&["/a"]), server.client("careful", Features::LOSSLESS));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..5000).for_each(|n| {
                sender.send(&Message::new("pub", "/a").body(&numbered(n, 1000))).unwrap()
            })
        });
        for n in 0..5000 {
            sleep(Duration::from_millis(if n < 100 { 30 } else { 0 }));
            assert_eq!(number_in(listener.receive().body), n);
        }
    });
    assert!(!server.log().contains("for too long"));
}
