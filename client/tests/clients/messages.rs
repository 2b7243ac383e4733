//! Sending, receiving and subscribing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fims_client::{Error, Features, Message, Options, json};

use crate::PATIENCE;
use crate::bus::{self, MESSAGE_BYTES_MAX};
use crate::subject::{Kind, assert_fails, either, publish};

on_each_client!(
    what_cannot_be_sent_is_a_typed_error_and_nothing_leaves,
    a_batch_keeps_order_across_sizes,
    a_full_socket_holds_sends_back_and_no_wait_outlasts_its_time,
    a_refusal_changes_nothing,
    adding_and_removing_under_traffic_loses_nothing,
    removing_the_last_subscription_keeps_what_had_come,
    what_the_broker_sheds_is_told_in_place,
    a_receive_times_out_no_sooner_than_asked,
    bodies_go_to_and_from_json,
    dropping_it_closes_the_connection,
);

fn what_cannot_be_sent_is_a_typed_error_and_nothing_leaves(kind: Kind) {
    let bus = bus::start();
    let mut listener = bus.listener("/");
    let subject = kind.connect(&bus.with(Features::BATCH));
    assert_eq!(subject.max_message_size(), MESSAGE_BYTES_MAX);
    let fits = [0; MESSAGE_BYTES_MAX - 12 - "set/atest".len()];
    for is_batched in [false, true] {
        let send = |message: Message<'_>| match is_batched {
            true => subject.send_batch(&[message]),
            false => either!(subject, send(&message)),
        };
        let long = Message::new("set", "/a").username(&[b'x'; 256]);
        assert_fails!(send(long), Error::FieldTooLong(field) if field.field == "username");
        let large = Message::new("set", "/ab").body(&fits);
        assert_fails!(send(large), Error::MessageTooLarge { bytes: 100_001, bytes_max: 100_000 });
        assert_fails!(send(Message::new("", "/a")), Error::MissingField("method"));
        assert_fails!(send(Message::new("set", "")), Error::MissingField("uri"));
        assert_fails!(send(Message::new("submit", "/a")), Error::ReservedMethod);
        send(Message::new("set", "/a").body(&fits)).unwrap();
        assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body.len(), fits.len());
    }
    let inbound = bus.stats().inbound;
    assert_eq!((inbound.routed, inbound.unrouted, inbound.malformed), (2, 0, 0));
    assert_fails!(kind.try_connect(&Options::new("")), Error::MissingField("process name"));
    assert_fails!(kind.try_connect(&Options::new([b'x'; 256])), Error::FieldTooLong(_));
}

fn a_batch_keeps_order_across_sizes(kind: Kind) {
    let bus = bus::start();
    let mut listener = kind.listener(&bus.with(Features::BATCH), "/a");
    let bodies = [0, 10, 30_000, 30_000, 30_000, 20_000, 99_000, 5, 70_000, 1].map(|n| vec![7; n]);
    let messages = bodies.each_ref().map(|body| Message::new("pub", "/a").body(body));
    kind.connect(&bus.with(Features::BATCH)).send_batch(&messages).unwrap();
    assert!(bodies.iter().all(|body| listener.receive().unwrap().body() == body));
}

fn a_full_socket_holds_sends_back_and_no_wait_outlasts_its_time(kind: Kind) {
    let bus = bus::start();
    let mut listener = bus.listener("/a");
    let mut subject = kind.connect(&bus.options);
    assert_fails!(subject.get("/nobody", PATIENCE), Error::NoResponders { .. });
    let (body, short) = (vec![0; 90_000], Duration::from_millis(2));
    let filler = Message::new("get", "/nobody").body(&body);
    bus.while_stopped(|| {
        (0..40)
            .for_each(|_| assert_fails!(either!(subject, request(&filler, short)), Error::TimedOut))
    });
    subject.add("/b").unwrap();
    let arrived = bus.stats().inbound.unrouted;
    assert!((2..40).contains(&arrived), "{arrived}");
    (0..60).for_each(|number| subject.publish("/a", vec![number; body.len()]).unwrap());
    assert!((0..60).all(|number| listener.receive(Some(PATIENCE)).unwrap().body[0] == number));
    subject.assert_nothing_came();
}

fn a_refusal_changes_nothing(kind: Kind) {
    let bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    for (uri, cause) in [
        ("b", "it must begin with /"),
        ("/b/#", "# is no wildcard here; a URI covers all below it, and a * matches"),
        ("/*/>", "> is no wildcard here; a URI covers all below it, and a * matches"),
        ("/+/b", "+ is no wildcard here; a * matches"),
        ("/b\u{a0}", "it has a no-break space (U+00A0)"),
    ] {
        let refusal = subject.add(uri).unwrap_err().to_string();
        assert!(refusal.contains("Invalid Uri: ") && refusal.contains(cause), "{refusal}");
        assert_eq!(refusal.matches(cause).count(), 1, "{refusal}");
    }
    assert_fails!(subject.add(&"/b".repeat(128)), Error::Subscriptions(_));
    (1..255).for_each(|number| subject.add(&format!("/c/{number}")).unwrap());
    assert_fails!(subject.add("/d"), Error::Subscriptions(_));
    assert_fails!(either!(subject, stats()), Error::NotGranted(Features::STATS));
    for uri in ["/a", "/c/254"] {
        publish(&bus.client(), uri, uri);
        assert_eq!(subject.text(), uri);
    }
}

fn adding_and_removing_under_traffic_loses_nothing(kind: Kind) {
    let bus = bus::start();
    let mut subject = kind.listener(&bus.with(Features::BATCH), "/a");
    let (sender, is_over) = (bus.client(), AtomicBool::new(false));
    let sent = std::thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let numbers = (0..50_000).take_while(|&n| n < 500 || !is_over.load(Ordering::Relaxed));
            numbers.map(|number| publish(&sender, "/a", number.to_string())).count()
        });
        for _ in 0..100 {
            subject.add("/b").unwrap();
            subject.remove("/b").unwrap();
        }
        is_over.store(true, Ordering::Relaxed);
        sending.join().unwrap()
    });
    (0..sent).for_each(|number| assert_eq!(subject.text(), number.to_string()));
    publish(&sender, "/b", "unheard");
    subject.assert_nothing_came();
}

fn removing_the_last_subscription_keeps_what_had_come(kind: Kind) {
    let bus = bus::start();
    let (mut subject, sender) = (kind.listener(&bus.options, "/a"), bus.client());
    publish(&sender, "/a", "before");
    subject.remove("/a").unwrap();
    assert_fails!(sender.request(&Message::new("get", "/a"), PATIENCE), Error::NoResponders { .. });
    assert_eq!(subject.text(), "before");
}

fn what_the_broker_sheds_is_told_in_place(kind: Kind) {
    let bus = bus::start();
    let (mut subject, sender) = (kind.listener(&bus.options, "/a"), bus.client());
    // More than the broker and an async client's queue hold together.
    let (mut body, count) = (vec![0; 90_000], 600u64);
    for number in 0..count {
        body[..8].copy_from_slice(&number.to_le_bytes());
        publish(&sender, "/a", &body);
    }
    let (mut next, mut gaps) = (0, 0);
    while next < count {
        match subject.receive() {
            Err(Error::Gap { shed }) => (next, gaps) = (next + shed, gaps + 1),
            message => {
                assert_eq!(message.unwrap().body()[..8], next.to_le_bytes());
                next += 1;
            }
        }
    }
    assert!(gaps > 0 && next == count);
}

fn a_receive_times_out_no_sooner_than_asked(kind: Kind) {
    let bus = bus::start();
    for busy_poll in [Duration::ZERO, Duration::from_micros(300), Duration::MAX] {
        let mut subject = kind.listener(&bus.options.clone().busy_poll(busy_poll), "/a");
        for timeout in [0, 1, 20_500].map(Duration::from_micros) {
            let started = Instant::now();
            assert_fails!(subject.take(timeout, None), Error::TimedOut);
            assert!(started.elapsed() >= timeout);
        }
        publish(&bus.client(), "/a", "1");
        assert!(subject.take(Duration::MAX, None).is_ok());
    }
}

fn bodies_go_to_and_from_json(kind: Kind) {
    let bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    publish(&bus.client(), "/a", json(&("kw", 500)).unwrap());
    let message = subject.receive().unwrap();
    assert_eq!(message.json::<(&str, u32)>().unwrap(), ("kw", 500));
    assert_fails!(message.json::<bool>(), Error::Json(_));
}

fn dropping_it_closes_the_connection(kind: Kind) {
    let bus = bus::start();
    let subject = kind.listener(&bus.with(Features::STATS), "/a");
    assert_eq!(either!(subject, stats()).unwrap().clients.len(), 1);
    drop(subject);
    bus.stats_when("it has gone", |stats| stats.clients.len() == 1 && stats.disconnects.len() == 1);
}
