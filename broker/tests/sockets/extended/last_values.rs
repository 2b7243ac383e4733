use std::time::{Duration, Instant};

use fims_client::{Error, Features, Message, Subscription};
use fims_wire::subscription::extended;
use fims_wire::{Dialect, Frame, extension};

use super::{ask, both_ways, connect, read, send_all, so_far};
use crate::raw::{encode, encode_as, frame, number_in, numbered};
use crate::server::{PATIENCE, Server, while_repeating};

on_each_driver!(
    the_newest_pub_of_each_retained_uri_is_kept_until_it_is_dropped,
    the_live_stream_follows_with_no_hole_repeat_or_step_back,
    a_snapshot_far_over_the_backlog_limit_arrives_whole_and_stalls_nobody,
);

fn the_newest_pub_of_each_retained_uri_is_kept_until_it_is_dropped(driver: &str) {
    both_ways(driver, &["--retain", "/a", "--retain", "/c/*/kw"], |server, connect| {
        let (sender, mut reader, began) = (connect("sender"), connect("reader"), Instant::now());
        send_all(&sender, &["pub /a/2 old", "pub /a/1 1", "pub a//2/ new", "set /a/1 command"]);
        send_all(&sender, &["pub /ab no", "pub /c/ess/kw 5", "pub /c/ess/soc no"]);
        assert_eq!(read(&reader, "/"), ["last /a/1 1", "last a//2/ new", "last /c/ess/kw 5"]);
        assert_eq!(read(&reader, "/*/2"), ["last a//2/ new"]);
        let age = || reader.last_values(["/c"]).unwrap().next()?.unwrap().last_value_age();
        fims_testkit::until("it is 20 ms old", || age() >= Some(Duration::from_millis(20)));
        assert!(age() <= Some(began.elapsed()));

        reader.subscribe([Subscription::to("/a/1").with_last_values(), "/c".into()]).unwrap();
        send_all(&sender, &["pub /a/1 2"]);
        assert_eq!(so_far(&mut reader), ["last /a/1 1", "/a/1 2"]);
        assert_eq!(reader.drop_last_values(["/a"]).unwrap(), 2);
        assert_eq!(read(&reader, "/"), ["last /c/ess/kw 5"]);
        let counts = server.stats().last_values;
        assert_eq!([counts.offered, counts.kept, counts.replaced, counts.dropped], [5, 1, 2, 2]);
    });
}

fn the_live_stream_follows_with_no_hole_repeat_or_step_back(driver: &str) {
    both_ways(driver, &["--retain", "/"], |server, connect| {
        let publishers = ["/n/0", "/n/1"].map(|uri| {
            let sender = server.client("sender", Features::LOSSLESS);
            move |n| sender.send(&Message::new("pub", uri).body(&numbered(n, 0))).unwrap()
        });
        let follow = || {
            let (mut reader, mut next) = (connect("reader"), [None; 2]);
            reader.subscribe([Subscription::to("/n").with_last_values()]).unwrap();
            for _ in 0..100 {
                let message = reader.receive(Some(PATIENCE)).unwrap();
                let (next, n) =
                    (&mut next[usize::from(message.uri == b"/n/1")], number_in(message.body));
                assert_eq!(next.replace(n + 1), message.last_value_age().is_none().then_some(n));
            }
        };
        while_repeating(publishers, || {
            server.stats_when("both have begun", |stats| stats.last_values.kept == 2);
            (0..30).for_each(|_| follow());
        });
    });
}

/// Publishes to `/many/00000` and on.
pub fn fill(server: &Server, count: usize, bytes: usize) {
    let sender = server.client("filler", Features::BATCH | Features::FLUSH);
    let mut batch = sender.batch();
    for n in 0..count {
        batch
            .send(&Message::new("pub", &format!("/many/{n:05}")).body(&numbered(n, bytes)))
            .unwrap();
    }
    batch.flush().unwrap();
    sender.flush().unwrap();
}

fn a_snapshot_far_over_the_backlog_limit_arrives_whole_and_stalls_nobody(driver: &str) {
    both_ways(driver, &["--retain", "/many", "--backlog-bytes", "4KiB"], |server, connect| {
        fill(server, 10_000, 1000);
        let (mut reader, other) = (connect("reader"), connect("other"));
        reader.subscribe([Subscription::to("/many").with_last_values()]).unwrap();
        // It reads nothing while these go on, and they change nothing of what it gets.
        server.assert_routes();
        assert_eq!(other.drop_last_values(["/"]).unwrap(), 10_000);
        send_all(&other, &["pub /many/09999 10000"]);
        for n in 0..=10_000 {
            let message = reader.receive(Some(PATIENCE)).unwrap();
            assert_eq!(
                (number_in(message.body), message.last_value_age().is_some()),
                (n, n < 10_000)
            );
        }
        assert_eq!(server.stats().outbound.shed.total(), 0);
    });
}

#[test]
fn a_value_is_verbatim_so_a_sealed_one_opens() {
    let server = Server::with("auto", &["--retain", "/"]);
    let sealing = server.sealing().connect().unwrap();
    send_all(&sealing, &["pub /sealed secret"]);
    assert_eq!(read(&server.sealing().connect().unwrap(), "/sealed"), ["last /sealed secret"]);

    let mut raw = server.raw();
    let sent = encode(Frame { replyto: b"/me", username: b"ops", ..frame("pub", "/a/", b"\xff") });
    raw.send_packet(&sent);
    assert_eq!(ask(&mut raw, "sub+last", &["/a".into()]), "SUCCESS");
    assert_eq!(extension::parse_ages(raw.receive().body).unwrap().len(), 1);
    assert_eq!(raw.packet(), sent);
    assert!(matches!(raw.receive(), Frame { method: extension::AGES, body: [], .. }));
}

#[test]
fn a_value_that_outgrows_the_limit_in_its_readers_dialect_is_a_gap() {
    let server = Server::with("auto", &["--retain", "/", "--max-message-size", "2KiB"]);
    let (mut short, mut reader) = (server.raw(), connect(&server, "reader", false));
    let spare = 2048 - frame("pub", "/a", b"").encoded_len(Dialect::Short);
    for (method, uri, bytes) in [("pub", "/a", spare), ("pub", "/b", 1), ("sub", "", 0)] {
        short.send_packet(&encode_as(frame(method, uri, &vec![b'x'; bytes]), Dialect::Short));
    }
    short.packet();
    assert_eq!(read(&reader, "/"), ["last /b x"]);
    assert!(matches!(reader.receive(Some(PATIENCE)), Err(Error::Gap { shed: 1 })));
    assert_eq!(server.stats().outbound.shed.oversized, 1);
}

#[test]
fn a_flood_of_uris_stays_within_the_limit_and_is_counted_and_logged() {
    let server = Server::with("auto", &["--retain", "/", "--retain-bytes", "4MiB"]);
    let (client, before) = (connect(&server, "client", false), server.resident_kib());
    send_all(&client, &["pub /first 1"]);
    fill(&server, 100_000, 100);
    let counts = server.stats().last_values;
    assert!(counts.adds_up() && counts.no_room > 80_000 && counts.bytes <= 4 << 20, "{counts:?}");
    assert!(server.resident_kib() < before + 12_000);
    assert_eq!(server.logged("no room for the last value").lines().count(), 1);
    // A URI that has a place keeps it, but an outdated value never stands for one that did not fit.
    send_all(&client, &["pub /first 2"]);
    assert_eq!(read(&client, "/first"), ["last /first 2"]);
    send_all(&client, &[&format!("pub /first {}", "3".repeat(1000))]);
    assert_eq!(read(&client, "/first"), [""; 0]);
}

#[test]
fn readers_that_never_read_cannot_keep_outdated_values_without_bound() {
    let server = Server::with("auto", &["--retain", "/", "--retain-bytes", "12MiB"]);
    let list = extended::encode(&["/".into()]).unwrap();
    let stall = |_| {
        fill(&server, 1000, 10_000);
        let mut reader = server.raw();
        assert_eq!(ask(&mut reader, "sub+last", &["/".into()]), "SUCCESS");
        reader
    };
    let readers: Vec<_> = (0..12).map(stall).collect();
    server.logged("has left last values unread while they were replaced");
    assert!(server.resident_kib() < 80_000);
    let cut_off = || server.stats().disconnects["unread-answers"];
    fims_testkit::until("ten are cut off", || cut_off() == 10);
    (0..16).for_each(|_| readers[11].send("sub+last", "", &list));
    fims_testkit::until("it has asked too often", || cut_off() == 11);
}
