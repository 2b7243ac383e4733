//! Subscription lists, their answers, and their races with traffic on other workers.

use fims_wire::Frame;

use crate::raw::{encode, frame, list, number_in, numbered};
use crate::server::{Server, while_repeating};

on_each_driver!(
    a_list_replaces_the_last_and_a_refusal_changes_nothing,
    an_unreadable_sub_is_still_answered,
    a_full_list_is_live_when_its_answer_can_be_read,
    the_answer_comes_before_any_message,
    resubscribing_misses_nothing,
);

fn a_list_replaces_the_last_and_a_refusal_changes_nothing(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, mut sender) = (server.listener(&["/a", "/b"]), server.raw());
    listener.send("subscribe", "", &[&list(&["/b", "/c"])[..], b"ignored"].concat());
    assert_eq!(
        listener.receive(),
        Frame { process_name: b"fims_server", body: b"SUCCESS", ..Frame::default() }
    );
    assert_eq!(listener.ask(&list(&["/d", "/c@d"])), "Invalid Uri: /c@d");
    assert_eq!(listener.ask(&list(&["d"])), "Invalid Uri: d");
    assert_eq!(listener.ask(&list(&[])), "No uris to subscribe to.");
    ["/a", "/b", "/c", "/d"].iter().for_each(|uri| sender.send("pub", uri, b""));
    sender.sync();
    assert_eq!(listener.uris_so_far(), ["/b", "/c"]);
}

fn an_unreadable_sub_is_still_answered(driver: &str) {
    let server = Server::with(driver, &["--max-message-size", "2000"]);
    let body = list(&["/abcdef"]);
    let whole = encode(frame("sub", "", &body));
    // The first two come while the connection's dialect is still unknown.
    let unreadable = [
        [&whole[..], b"x"].concat(),
        encode(frame("sub", "", &[1; 3000])),
        encode(frame("sub", "", &body[..5])),
        whole[..whole.len() - 1].to_vec(),
        encode(Frame { process_name: b"", ..frame("sub", "", &body) }),
    ];
    let mut client = server.raw();
    for packet in unreadable {
        client.send_packet(&packet);
        assert_eq!(client.receive().body, b"Malformed subscription.");
    }
}

fn a_full_list_is_live_when_its_answer_can_be_read(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, senders) = (server.raw(), [(); 3].map(|()| server.raw()));
    for round in 0..300 {
        let uris: Vec<_> =
            (0..if round == 0 { 255 } else { 10 }).map(|n| format!("/r{round}/{n}")).collect();
        listener.subscribe(&uris.iter().map(String::as_str).collect::<Vec<_>>());
        let last = uris.last().unwrap();
        senders[round % 3].send("set", last, b"");
        assert_eq!(listener.receive().uri, last.as_bytes());
    }
}

fn the_answer_comes_before_any_message(driver: &str) {
    let server = Server::start(driver);
    let sender = server.raw();
    while_repeating([|_| sender.send("pub", "/busy", b"data")], || {
        (0..100).for_each(|_| drop(server.listener(&["/busy"])))
    });
}

fn resubscribing_misses_nothing(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, sender) = (server.listener(&["/a"]), server.raw());
    let mut heard = Vec::new();
    for turn in 0..200 {
        listener.send("sub", "", &list(&[["/", "/a"][turn % 2]]));
        (0..20).for_each(|n| sender.send("pub", "/a/b", &numbered(turn * 20 + n, 0)));
        for _ in 0..21 {
            let frame = listener.receive();
            heard.extend((!frame.method.is_empty()).then(|| number_in(frame.body)));
        }
    }
    assert!(heard.into_iter().eq(0..4000));
}
