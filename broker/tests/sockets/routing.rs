//! Who hears what.

use fims_wire::subscription::{self, Subscription};
use fims_wire::{Dialect, Frame};

use crate::raw::{encode, encode_as, frame, list};
use crate::server::Server;

on_each_driver!(
    frames_arrive_verbatim,
    prefixes_match_whole_segments,
    pub_only_hears_only_pubs,
    each_other_connection_gets_one_copy,
    bad_frames_are_skipped_counted_and_logged,
    dialects_are_translated,
    a_frame_that_translation_takes_over_the_limit_is_counted,
    two_thousand_subscribers_all_hear,
);

fn frames_arrive_verbatim(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, sender) = (server.listener(&["/a"]), server.raw());
    let (long, every_byte) = ([b'x'; 255], (0..=255).collect::<Vec<u8>>());
    let uri = [b"/a/", &long[3..]].concat();
    for sent in [
        Frame { replyto: b"/r", username: b"ops", ..frame("set", "/a/b", &every_byte) },
        frame("get", "/a", b""),
        Frame {
            method: &long,
            uri: &uri,
            replyto: &long,
            process_name: &long,
            username: &long,
            body: b"1",
        },
    ] {
        sender.send_packet(&encode(sent));
        assert_eq!(listener.packet(), encode(sent));
    }
}

fn prefixes_match_whole_segments(driver: &str) {
    let server = Server::start(driver);
    let (mut branch, mut root) = (server.listener(&["/site/ess/"]), server.listener(&["//"]));
    let heard = ["/site/ess", "/site/ess/soc@max", "/site//ess/", "site/ess", "/site/ess/a:b=c é"];
    let unheard = ["/site", "/site/ess_2", "/Site/ess", "/x/site/ess", "/", "///"];
    let mut sender = server.raw();
    heard.iter().chain(&unheard).for_each(|uri| sender.send("set", uri, b""));
    sender.sync();
    assert_eq!(branch.uris_so_far(), heard);
    assert_eq!(root.uris_so_far(), [&heard[..], &unheard].concat());
}

fn pub_only_hears_only_pubs(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, mut sender) = (server.raw(), server.raw());
    let wanted = [
        Subscription::to("/a").pub_only(),
        Subscription::to("/b").pub_only(),
        Subscription::to("/b/"),
    ];
    assert_eq!(listener.ask(&subscription::encode(&wanted).unwrap()), "SUCCESS");
    ["set", "pub", "get", "publish", "post"]
        .iter()
        .for_each(|method| sender.send(method, "/a", b""));
    sender.send("del", "/b", b"");
    sender.sync();
    assert_eq!(listener.collect(|frame| frame.method.to_vec()), [&b"pub"[..], b"publish", b"del"]);
}

fn each_other_connection_gets_one_copy(driver: &str) {
    let server = Server::start(driver);
    let (mut sender, mut other) =
        (server.listener(&["/a"]), server.listener(&["/", "/a", "/a", "/a/b"]));
    sender.send("pub", "/a/b/c", b"");
    assert!(sender.uris_so_far().is_empty());
    assert_eq!(other.uris_so_far(), ["/a/b/c"]);
    let mut workers: Vec<_> = server.stats().clients.iter().map(|client| client.worker).collect();
    workers.truncate(2);
    assert_eq!(workers, [1, 2], "the clients of these tests should be on different workers");
}

fn bad_frames_are_skipped_counted_and_logged(driver: &str) {
    let server = Server::with(driver, &["--max-message-size", "2000"]);
    let (mut listener, mut sender) = (server.listener(&["/"]), server.raw());
    let whole = encode(frame("pub", "/bad", &[b'x'; 100]));
    let bad = [
        whole[..30].to_vec(),
        [&whole[..], b"extra"].concat(),
        b"\x03\x02".to_vec(),
        Vec::new(),
        encode(frame("", "/bad", b"")),
        encode(frame("pub", "", b"")),
        encode(Frame { process_name: b"", ..frame("pub", "/bad", b"") }),
        encode(frame("pub", "/bad", &[0; 1978])),
        encode(frame("pub", "/bad", &[0; 100_000])),
    ];
    for packet in &bad {
        sender.send_packet(packet);
        sender.send("pub", "/good", &[0; 1976]);
    }
    sender.sync();
    assert_eq!(listener.uris_so_far(), ["/good"; 9]);
    assert_eq!(server.stats().inbound.malformed, 9);
    server.logged("sent a malformed frame, which was skipped: the frame's lengths run past");
    drop(sender);
    server.logged("closed-by-client; malformed frames skipped: 9");
}

fn dialects_are_translated(driver: &str) {
    let server = Server::start(driver);
    let (mut old, mut new) = (server.raw(), server.listener(&["/new"]));
    let short = |frame| encode_as(frame, Dialect::Short);
    let subscription = list(&["/old"]);
    old.send_packet(&short(frame("sub", "", &subscription)));
    assert_eq!(old.packet(), b"\0\0\0\x0b\x07\0\0\0fims_serverSUCCESS");
    old.send_packet(&short(frame("set", "/new", b"1")));
    assert_eq!(new.packet(), encode(frame("set", "/new", b"1")));
    new.send_packet(&encode(Frame { username: b"ops", ..frame("set", "/old", b"2") }));
    assert_eq!(old.packet(), short(frame("set", "/old", b"2")));
}

fn a_frame_that_translation_takes_over_the_limit_is_counted(driver: &str) {
    let server = Server::with(driver, &["--max-message-size", "2000"]);
    let (old, mut new) = (server.raw(), server.listener(&["/a"]));
    for body_bytes in [1980, 1979] {
        old.send_packet(&encode_as(frame("set", "/a", &vec![0; body_bytes]), Dialect::Short));
    }
    assert_eq!(new.packet().len(), 2000);
    assert_eq!(server.stats().outbound.shed.oversized, 1);
    server.logged("1 as the frame was too large for it");
}

fn two_thousand_subscribers_all_hear(driver: &str) {
    crate::resources::allow_descriptors(3000);
    let server = Server::start(driver);
    let mut listeners: Vec<_> = (0..2000).map(|_| server.listener(&["/all"])).collect();
    server.raw().send("pub", "/all", b"1");
    assert!(listeners.iter_mut().all(|listener| listener.receive().body == b"1"));
}
