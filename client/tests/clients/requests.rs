//! Requests and replies.

use std::time::{Duration, Instant};

use fims_client::{Error, Features, Message};

use crate::PATIENCE;
use crate::bus;
use crate::subject::{Kind, assert_fails, publish};

on_each_client!(
    many_in_flight_each_get_their_own_reply,
    a_reply_is_a_set_to_the_replyto_under_the_same_username,
    time_out_no_responders_and_disconnection_differ,
    late_and_second_replies_are_discarded_and_messages_kept,
    reply_uris_are_unique,
);

fn many_in_flight_each_get_their_own_reply(kind: Kind) {
    let bus = bus::start();
    let mut responder = bus.listener("/a");
    let bodies: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    let requests: Vec<_> = bodies.iter().map(|body| Message::new("get", "/a").body(body)).collect();
    std::thread::scope(|scope| {
        // As an unmodified program answers, only once all have come, and the last first.
        scope.spawn(|| {
            let mut receive = || responder.receive(Some(PATIENCE)).unwrap().to_owned_frame();
            let all: Vec<_> = bodies.iter().map(|_| receive()).collect();
            for request in all.iter().rev().map(|request| request.frame()) {
                responder.send(&Message::new("set", request.replyto).body(request.body)).unwrap();
            }
        });
        let replies = kind.connect(&bus.with(Features::BATCH)).request_at_once(&requests);
        for (reply, body) in replies.into_iter().zip(&bodies) {
            assert_eq!(reply.unwrap().body(), body.as_bytes());
        }
    });
    // Three negotiations, two subscriptions, this question, and perhaps a socket's last receipts.
    assert!((6..=7).contains(&bus.stats().inbound.control));
}

fn a_reply_is_a_set_to_the_replyto_under_the_same_username(kind: Kind) {
    let bus = bus::start();
    let (mut responder, mut caller) = (kind.listener(&bus.options, "/a"), bus.listener("/me"));
    publish(&caller, "/a", "no request");
    assert_fails!(responder.take(PATIENCE, Some("87")), Error::MissingField(_));
    caller.send(&Message::new("get", "/a").replyto("/me").username("ops").body(b"\0\xff")).unwrap();
    assert_eq!(responder.take(PATIENCE, Some("87")).unwrap().body(), b"\0\xff");
    let reply = caller.receive(None).unwrap();
    assert_eq!(
        [reply.method, reply.uri, reply.username, reply.body],
        [&b"set"[..], b"/me", b"ops", b"87"]
    );
}

fn time_out_no_responders_and_disconnection_differ(kind: Kind) {
    let mut bus = bus::start();
    let (subject, mut silent) = (kind.connect(&bus.options), bus.listener("/silent"));
    assert_fails!(subject.get("/nobody", PATIENCE), Error::NoResponders { uri, .. } if uri == b"/nobody");
    let (started, timeout) = (Instant::now(), Duration::from_millis(30));
    assert_fails!(subject.get("/silent", timeout), Error::TimedOut);
    assert!(started.elapsed() >= timeout);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while silent.next_message(drop).unwrap().uri != b"/silent/last" {}
            bus.kill();
        });
        assert_fails!(subject.get("/silent/last", PATIENCE), Error::Disconnected);
    });
    assert_fails!(subject.get("/silent", PATIENCE), Error::Disconnected);
}

fn late_and_second_replies_are_discarded_and_messages_kept(kind: Kind) {
    let bus = bus::start();
    let mut responder = fims_testkit::subscribed(&bus.with(Features::BATCH), "/a");
    let mut subject =
        kind.listener(&bus.with(Features::BATCH).without_features(Features::EXPIRY), "/");
    assert_fails!(subject.get("/nobody", PATIENCE), Error::NoResponders { .. });
    assert_fails!(subject.get("/a", Duration::from_millis(5)), Error::TimedOut);
    let first = responder.receive(Some(PATIENCE)).unwrap().to_owned_frame();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let second = responder.receive(Some(PATIENCE)).unwrap().to_owned_frame();
            let (first, second) = (first.frame().replyto, second.frame().replyto);
            // In one packet, with messages round the replies.
            let mut batch = responder.batch();
            let news = b"/news";
            for (uri, body) in
                [(&news[..], "1"), (first, "late"), (second, "due"), (second, "again"), (news, "2")]
            {
                batch.send(&Message::new("set", uri).body(body)).unwrap();
            }
        });
        assert_eq!(subject.get("/a/2", PATIENCE).unwrap().body(), b"due");
    });
    assert_eq!([subject.text(), subject.text()], ["1", "2"]);
    subject.assert_nothing_came();
}

fn reply_uris_are_unique(kind: Kind) {
    let bus = bus::start();
    let subjects = [(); 2].map(|()| kind.connect(&bus.options));
    let [first, again, other] = [0, 0, 1].map(|index| match subjects[index].get("/a", PATIENCE) {
        Err(Error::NoResponders { replyto, .. }) => String::from_utf8(replyto).unwrap(),
        other => panic!("{other:?}"),
    });
    let ["", "_reply", identity, number] = first.split('/').collect::<Vec<_>>()[..] else {
        panic!("{first}")
    };
    assert!(identity.len() == 32 && u128::from_str_radix(identity, 16).is_ok());
    assert!(number.parse::<u64>().is_ok());
    assert!(again != first && again.contains(identity) && !other.contains(identity));
}
