//! What a client can ask for with `sub+`, and that the others see none of it.

use fims_client::{Error, Features, Message};
use fims_wire::{Dialect, Frame};

use crate::raw::{Raw, encode, encode_as, frame, number_in, numbered};
use crate::server::{PATIENCE, Server};

on_each_driver!(
    only_known_features_are_granted,
    a_batch_is_split_for_plain_readers_and_gathered_for_batching_ones,
    a_batch_routes_each_frame_on_its_own_merits,
    gap_notices_stand_where_messages_were_shed,
    a_request_that_matches_nobody_is_answered_only_if_asked,
    a_lossless_sender_is_held_back_and_loses_nothing,
    a_lossless_sender_is_not_held_for_ever,
    stats_come_in_parts_when_they_are_large,
    every_byte_that_is_moved_is_counted,
);

fn batching(server: &Server) -> Raw {
    let mut client = server.raw();
    client.send("sub+", "batch", b"");
    assert_eq!(client.receive().uri, b"batch");
    client
}

fn only_known_features_are_granted(driver: &str) {
    let server = Server::start(driver);
    let (mut long, mut short) = (server.raw(), server.raw());
    long.send("sub+flush", "", b"");
    assert_eq!(long.receive().body, b"Subscribe did not have data.");
    long.send("sub+", "flush,no-such-feature,batch", b"");
    let granted = |uri| Frame { process_name: b"fims_server", ..frame("sub+", uri, b"") };
    assert_eq!(long.receive(), granted("batch,flush"));
    short.send_packet(&encode_as(frame("sub+", "flush,batch", b""), Dialect::Short));
    assert_eq!(short.packet(), encode_as(granted("flush"), Dialect::Short));
}

fn a_batch_is_split_for_plain_readers_and_gathered_for_batching_ones(driver: &str) {
    let server = Server::start(driver);
    let (mut plain, mut gathering, sender) =
        (server.listener(&["/a"]), batching(&server), batching(&server));
    gathering.subscribe(&["/a"]);
    let frames: Vec<_> = (0..900)
        .map(|n| encode(frame("pub", ["/a", "/a/x", "/b"][n % 3], &numbered(n, n % 90))))
        .collect();
    sender.send_packet(&frames.concat());
    let heard: Vec<_> = frames.chunks(3).flat_map(|three| &three[..2]).cloned().collect();
    assert!(heard.iter().all(|frame| plain.packet() == frame));
    assert_eq!(gathering.packet(), heard.concat());
    server.raw().send("pub", "/a", b"a lone message does not wait");
    assert_eq!(gathering.receive().body, b"a lone message does not wait");
}

fn a_batch_routes_each_frame_on_its_own_merits(driver: &str) {
    let server = Server::start(driver);
    let (mut all, mut pubs, mut sender) =
        (server.listener(&["/a"]), server.raw(), batching(&server));
    assert_eq!(pubs.ask(b"\x01\x01\x02/a"), "SUCCESS");
    let nameless = Frame { process_name: b"", ..frame("set", "/a/4", b"") };
    let frames = [
        frame("pub", "/a/1", b""),
        frame("pub", "/ab", b""),
        frame("pub", "/a/2", b""),
        frame("set", "/a/3", b""),
        nameless,
        frame("set", "/a/5", b""),
        frame("sub+gap", "/a", b""),
        frame("pub", "/a/6", b""),
        frame("pub", "/a/cut", b"xxxx"),
    ];
    let packet = frames.map(encode).concat();
    sender.send_packet(&packet[..packet.len() - 2]);
    sender.receive();
    sender.sync();
    assert_eq!(all.uris_so_far(), ["/a/1", "/a/2", "/a/3", "/a/5", "/a/6"]);
    assert_eq!(pubs.uris_so_far(), ["/a/1", "/a/2", "/a/6"]);
    assert_eq!(server.stats().inbound.malformed, 2);
}

fn gap_notices_stand_where_messages_were_shed(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "500KiB"]);
    for features in [Features::GAP, Features::GAP | Features::BATCH] {
        let (mut listener, sender) =
            (server.client("listener", features), server.client("sender", Features::FLUSH));
        listener.subscribe(["/a"]).unwrap();
        for n in 0..600 {
            sender
                .send(
                    &Message::new(if n % 100 == 0 { "set" } else { "pub" }, "/a")
                        .body(&numbered(n, 10_000)),
                )
                .unwrap();
        }
        sender.flush().unwrap();
        let (mut next, mut gaps) = (0, 0);
        while next < 600 {
            match listener.receive(Some(PATIENCE)) {
                Ok(frame) => assert_eq!(number_in(frame.body), next),
                Err(Error::Gap { shed }) => (next, gaps) = (next + shed as usize - 1, gaps + 1),
                Err(error) => panic!("{error}"),
            }
            next += 1;
        }
        assert!(gaps >= 3, "{gaps}");
    }
}

fn a_request_that_matches_nobody_is_answered_only_if_asked(driver: &str) {
    let server = Server::start(driver);
    let (mut asking, mut plain, _served) = (
        server.client("asking", Features::NO_RESPONDERS),
        server.raw(),
        server.listener(&["/served"]),
    );
    asking.send(&Message::new("get", "/served").replyto("/me/1")).unwrap();
    asking.send(&Message::new("pub", "/nobody")).unwrap();
    asking.send(&Message::new("get", "/nobody").replyto("/me/2")).unwrap();
    let Err(Error::NoResponders { uri, replyto }) = asking.receive(Some(PATIENCE)) else {
        panic!("no such answer")
    };
    assert_eq!((&uri[..], &replyto[..]), (&b"/nobody"[..], &b"/me/2"[..]));
    plain.send_packet(&encode(Frame { replyto: b"/me", ..frame("get", "/nobody", b"") }));
    plain.sync();
}

fn a_lossless_sender_is_held_back_and_loses_nothing(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "100KiB", "--hold-timeout", "1h"]);
    let (mut listener, sender) =
        (server.listener(&["/a"]), server.client("careful", Features::LOSSLESS));
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| {
            (0..2000).for_each(|n| {
                sender.send(&Message::new("pub", "/a").body(&numbered(n, 10_000))).unwrap()
            })
        });
        server
            .stats_when("the backlog is half full", |stats| stats.outbound.queued_bytes > 50 << 10);
        server.assert_routes();
        assert!(!sending.is_finished() && server.stats().inbound.routed < 500);
        assert!((0..2000).all(|n| number_in(listener.receive().body) == n));
    });
    assert_eq!(server.stats().outbound.shed.total(), 0);
}

fn a_lossless_sender_is_not_held_for_ever(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "100KiB", "--hold-timeout", "50ms"]);
    let (_stuck, sender) =
        (server.listener(&["/a"]), server.client("careful", Features::LOSSLESS | Features::FLUSH));
    (0..1000).for_each(|_| sender.send(&Message::new("pub", "/a").body(&[0; 10_000])).unwrap());
    sender.flush().unwrap();
    server.logged("for too long (--hold-timeout)");
    let outbound = server.stats().outbound;
    assert!(outbound.shed.backlog_full > 500 && outbound.queued_bytes < 1 << 20, "{outbound:?}");
}

fn stats_come_in_parts_when_they_are_large(driver: &str) {
    let server = Server::with(driver, &["--max-message-size", "1024"]);
    let _listeners: Vec<_> = (0..20).map(|_| server.listener(&["/a", "/b", "/a/"])).collect();
    let mut sender = server.raw();
    ["/a", "/c"].iter().for_each(|uri| sender.send("pub", uri, b""));
    sender.sync();
    let stats = server.stats();
    assert_eq!(
        (stats.clients.len(), stats.inbound.routed, stats.inbound.unrouted, stats.outbound.written),
        (22, 1, 1, 20)
    );
    let first = &stats.clients[0];
    assert_eq!((&*first.name, first.pid, first.subscriptions), ("test", std::process::id(), 2));
    assert_eq!(first.uid, rustix::process::geteuid().as_raw());
}

fn every_byte_that_is_moved_is_counted(driver: &str) {
    let server = Server::with(driver, &["--workers", "1"]);
    let (mut listener, mut sender) = (server.listener(&["/a"]), server.raw());
    let before = server.stats().io;
    for bytes in [10_000, 50_000] {
        (0..100).for_each(|_| sender.send("pub", "/a", &vec![0; bytes]));
    }
    sender.sync();
    assert_eq!(listener.uris_so_far().len(), 200);
    // The first answer may have been made in the turn that did the work.
    let after = [(); 2].map(|()| server.stats().io)[1];
    for moved in [after.read_bytes - before.read_bytes, after.written_bytes - before.written_bytes]
    {
        assert!((6_000_000..6_050_000).contains(&moved), "{after:?}");
    }
}
