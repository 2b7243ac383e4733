//! One broker taking over from another. `fims-loadgen takeover` does the same under the site mix.

mod backlogs;
mod channel;
mod failures;
mod format;
mod omissions;

use fims_client::{Error, Features, Message};
use fims_wire::{Dialect, Frame};
use rustix::process::Signal;

pub use self::channel::Relay;
use crate::raw::{Raw, encode_as, frame, list, number_in, numbered};
use crate::server::{PATIENCE, Server, command};

on_each_driver!(
    every_connection_keeps_its_state,
    a_backlog_keeps_its_gaps_and_its_held_sender,
    the_successor_owns_the_socket_and_the_lock,
);

/// Replaces the broker. The first of a test must be kept, since it owns the folder.
pub fn take_over(old: &mut Server, flags: &[&str]) -> Server {
    let mut command = command(&old.socket, flags);
    command.arg("--takeover");
    let new = Server::spawn(command, &old.socket).ready();
    assert!(old.exit_status().success());
    old.logged(&format!("handed over to pid {}", new.pid()));
    new
}

/// Sends numbered commands until the subscriber to `/a` has a backlog, and says how many.
fn pile_up(server: &Server, sender: &mut Raw) -> usize {
    let mut sent = 0;
    while server.stats().outbound.queued < 10 {
        (sent..sent + 10).for_each(|n| sender.send("set", "/a", &numbered(n, 10_000)));
        sent += 10;
        sender.sync();
    }
    sent
}

fn every_connection_keeps_its_state(driver: &str) {
    let mut old = Server::start(driver);
    let (mut stopped, mut sender) =
        (old.listener(&["/a"]), Raw::connect(&old.socket, b"caf\xc3\xa9\n"));
    let sent = pile_up(&old, &mut sender);
    // Its answer waits behind the backlog.
    stopped.send("sub", "", &list(&["/a", "/c"]));
    sender.send("get", "/nobody", b"");
    sender.send_packet(b"malformed");
    sender.sync();
    let mut short = old.raw();
    short.send_packet(&encode_as(frame("sub", "", &list(&["/b"])), Dialect::Short));
    short.packet();
    let mut batching = old.client("batching", Features::BATCH | Features::STATS | Features::FLUSH);
    batching.subscribe([fims_client::Subscription::to("/b").pub_only()]).unwrap();
    let [mut greeted, mut nameless] = [(); 2].map(|()| Raw::dial(&old.socket).unwrap());
    let greeting = greeted.packet().to_vec();
    nameless.packet();
    nameless.send_packet(&greeting);
    let mut before = crate::server::eventually("all is routed and the helpers have gone", || {
        let stats = batching.stats().unwrap();
        (stats.clients.len() == 6 && stats.clients[0].subscriptions == 2).then_some(stats)
    });

    let new =
        take_over(&mut old, &["--io", "epoll", "--workers", "2", "--max-message-size", "2KiB"]);
    new.logged("took over 6 connection(s)");
    new.logged("the message limit stays");
    let mut after = batching.stats().unwrap();
    assert!(after.io.written_bytes > before.io.written_bytes);
    assert_eq!(after.inbound.received, before.inbound.received + 1);
    assert!(after.clients[0].lag_ms >= before.clients[0].lag_ms);
    for stats in [&mut before, &mut after] {
        // The request for the counters is all that has changed them.
        (stats.inbound, stats.io, stats.clients[3].inbound) = Default::default();
        stats.clients.iter_mut().for_each(|client| (client.worker, client.lag_ms) = (0, 0));
        stats.unheard[0].age_ms = 0;
    }
    assert_eq!(after, before);

    greeted.send_packet(&greeting);
    for late in [&mut greeted, &mut nameless] {
        late.send_packet(b"late");
        late.subscribe(&["/b"]);
    }
    sender.send("set", "/b", &[1; 5000]);
    sender.send("pub", "/b", b"2");
    sender.send("set", "/c", b"3");
    assert_eq!(Frame::parse(short.packet(), Dialect::Short).unwrap().body, [1; 5000]);
    assert_eq!([greeted.receive().body, nameless.receive().body], [[1; 5000]; 2]);
    assert_eq!(batching.receive(Some(PATIENCE)).unwrap().body, b"2");
    (0..sent).for_each(|n| assert_eq!(number_in(stopped.receive().body), n));
    assert_eq!(stopped.receive().body, b"SUCCESS");
    assert_eq!(stopped.receive().body, b"3");
    let mut batch = batching.batch();
    (0..2).for_each(|_| batch.send(&Message::new("pub", "/c").body(b"4")).unwrap());
    batch.flush().unwrap();
    (0..2).for_each(|_| assert_eq!(stopped.receive().body, b"4"));
    assert_eq!(new.raw().max_message_size, sender.max_message_size);
    assert!(new.stats().clients.last().unwrap().id > before.clients[5].id);
}

fn a_backlog_keeps_its_gaps_and_its_held_sender(driver: &str) {
    let flags =
        ["--io", driver, "--workers", "2", "--backlog-bytes", "200KiB", "--hold-timeout", "1h"];
    let mut old = Server::with(driver, &flags[2..]);
    let mut stopped = old.client("stopped", Features::GAP);
    stopped.subscribe(["/a"]).unwrap();
    let mut sender = old.raw();
    (0..400).for_each(|n| sender.send("pub", "/a/lossy", &numbered(n, 10_000)));
    sender.sync();
    let lossless = old.client("lossless", Features::LOSSLESS);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in 0..400 {
                lossless
                    .send(&Message::new("set", "/a/lossless").body(&numbered(n, 10_000)))
                    .unwrap();
            }
        });
        old.stats_when("it is being held", |stats| stats.clients[2].inbound.routed > 10);
        let new = take_over(&mut old, &flags);
        let (mut lossy_due, mut lossless_due, mut told) = (0, 0, 0);
        while lossless_due < 400 {
            match stopped.receive(Some(PATIENCE)) {
                Ok(frame) => {
                    let due =
                        if frame.uri == b"/a/lossy" { &mut lossy_due } else { &mut lossless_due };
                    assert_eq!(number_in(frame.body), *due);
                    *due += 1;
                }
                Err(Error::Gap { shed }) => {
                    (lossy_due, told) = (lossy_due + shed as usize, told + shed)
                }
                Err(error) => panic!("{error}"),
            }
        }
        assert!(lossy_due == 400 && told > 0);
        assert_eq!(new.stats().outbound.shed.total(), told);
    });
}

fn the_successor_owns_the_socket_and_the_lock(driver: &str) {
    let flags = ["--io", driver, "--workers", "1", "--takeover"];
    let mut first = Server::custom(|socket| command(socket, &flags)).ready();
    let mut second = take_over(&mut first, &flags[..4]);
    let lock = std::fs::File::open(first.socket.with_extension("socket.lock")).unwrap();
    assert!(lock.try_lock().is_err());
    second.assert_routes();

    // It leaves its files behind, and a takeover then simply starts.
    second.signal(Signal::KILL);
    second.exit_status();
    let mut third = Server::spawn(command(&first.socket, &flags), &first.socket).ready();
    let mut fourth = take_over(&mut third, &flags[..4]);
    fourth.signal(Signal::TERM);
    assert!(fourth.exit_status().success());
    assert_eq!(std::fs::read_dir(first.socket.parent().unwrap()).unwrap().count(), 0);
}

#[test]
fn a_handshake_keeps_its_deadline() {
    let mut old = Server::with("auto", &["--workers", "1", "--handshake-timeout", "1h"]);
    let mut silent = Raw::dial(&old.socket).unwrap();
    silent.packet();
    let new = take_over(&mut old, &["--workers", "1", "--handshake-timeout", "1ms"]);
    new.logged("handshake-timeout");
    assert!(silent.packet().is_empty());
}

#[test]
fn the_successors_access_rules_apply_and_what_was_asked_outlives_them() {
    let mut first = Server::with("auto", &["--workers", "1"]);
    let (mut listener, mut sender) = (first.listener(&["/"]), first.raw());
    let rules = first.socket.with_file_name("access.toml");
    std::fs::write(&rules, "[[allow]]\neveryone = true\nsend = ['/']\nsubscribe = ['/a']").unwrap();
    let mut heard = || {
        ["/a", "/b"].iter().for_each(|uri| sender.send("pub", uri, b""));
        sender.sync();
        listener.uris_so_far()
    };
    let mut second =
        take_over(&mut first, &["--workers", "1", "--access-file", rules.to_str().unwrap()]);
    second.logged("subscriptions changed by the access rules");
    assert_eq!(heard(), ["/a"]);
    let _third = take_over(&mut second, &["--workers", "1", "--drop=access-rules"]);
    assert_eq!(heard(), ["/a", "/b"]);
}

#[test]
fn successors_that_start_together_take_their_turns() {
    let mut first = Server::with("auto", &["--workers", "1"]);
    let mut listener = first.listener(&["/a"]);
    let start =
        |_| Server::spawn(command(&first.socket, &["--workers", "1", "--takeover"]), &first.socket);
    let mut all: Vec<_> =
        (0..3).map(start).collect::<Vec<_>>().into_iter().map(Server::ready).collect();
    assert!(first.exit_status().success());
    crate::server::eventually("one is left", || {
        all.retain_mut(|server| server.is_running());
        (all.len() == 1).then_some(())
    });
    all[0].raw().send("pub", "/a", b"1");
    assert_eq!(listener.receive().body, b"1");
}
