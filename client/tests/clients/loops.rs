//! A loop over messages: what it outlasts, and how another thread wakes or ends it.

use std::time::Duration;

use fims_client::{Error, Features, Message};
use fims_testkit::{subscribed, until};
use rustix::process::Signal;

use crate::blocking::is_readable;
use crate::subject::{Kind, assert_fails, either, publish, when_asleep};
use crate::{PATIENCE, bus};

on_each_client!(
    the_loop_outlasts_a_restart_and_reports_it_in_order,
    the_loop_skips_a_refused_body_within_a_batch,
    without_reconnection_the_loop_reports_the_end_once_and_ends,
    closing_ends_a_waiting_loop_and_the_connection,
    closing_ends_a_waiting_request_and_a_waiting_send,
    closing_keeps_what_was_sent_and_what_was_read,
    closing_ends_the_attempts_to_reconnect,
);

fn the_loop_outlasts_a_restart_and_reports_it_in_order(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    publish(&bus.client(), "/a", "before");
    bus.kill();
    assert_fails!(either!(subject, flush()), Error::Disconnected);
    bus::restart(&mut bus);
    either!(subject, wait_until_connected(PATIENCE)).unwrap();
    publish(&bus.client(), "/a", "after");
    assert!(
        matches!(subject.next_message(), (notices, Some(body)) if notices.is_empty() && body == "before")
    );
    let (notices, body) = subject.next_message();
    assert!(matches!(notices[..], [Error::Disconnected, Error::Reconnected]), "{notices:?}");
    assert_eq!(body.unwrap(), "after");
}

fn the_loop_skips_a_refused_body_within_a_batch(kind: Kind) {
    let bus = bus::start();
    let mut subject = kind.listener(&bus.sealing().features(Features::BATCH), "/a");
    let mut keyless = subscribed(&bus.with(Features::BATCH), "/a");
    let keyed = bus.sealing().connect().unwrap();
    let [first, second] = ["first", "second"].map(|body| {
        publish(&keyed, "/a", body);
        assert_eq!(subject.text(), body);
        keyless.receive(Some(PATIENCE)).unwrap().body.to_vec()
    });
    let mut batch = keyless.batch();
    for body in [&first[..], b"plain", &second] {
        batch.send(&Message::new("pub", "/a").body(body)).unwrap();
    }
    batch.flush().unwrap();
    assert_eq!(subject.next_message().1.unwrap(), "first");
    let (notices, body) = subject.next_message();
    assert!(matches!(notices[..], [Error::BadSeal { .. }]), "{notices:?}");
    assert_eq!(body.unwrap(), "second");
}

fn without_reconnection_the_loop_reports_the_end_once_and_ends(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.with(Features::BATCH).reconnect(false), "/a");
    let sender = kind.connect(&bus.with(Features::BATCH));
    sender.send_batch(&["1", "2"].map(|body| Message::new("pub", "/a").body(body))).unwrap();
    either!(sender, flush()).unwrap();
    bus.kill();
    assert_eq!([(); 2].map(|()| subject.next_message().1.unwrap()), ["1", "2"]);
    assert!(
        matches!(subject.next_message(), (notices, None) if matches!(notices[..], [Error::Disconnected]))
    );
    assert!(matches!(subject.next_message(), (notices, None) if notices.is_empty()));
}

fn closing_ends_a_waiting_loop_and_the_connection(kind: Kind) {
    let bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    let ended = when_asleep(subject.closer(), || subject.next_message());
    assert!(matches!(&ended, (notices, None) if notices.is_empty()), "{ended:?}");
    assert_fails!(subject.publish("/a", "1"), Error::Closed);
    assert_fails!(subject.send_batch(&[Message::new("pub", "/a")]), Error::Closed);
    assert_fails!(subject.get("/a", PATIENCE), Error::Closed);
    assert_fails!(subject.add("/b"), Error::Closed);
    assert_fails!(either!(subject, wait_until_connected(Duration::MAX)), Error::Closed);
    bus.stats_when("only the asker is connected", |stats| stats.clients.len() == 1);
}

fn closing_ends_a_waiting_request_and_a_waiting_send(kind: Kind) {
    let bus = bus::start();
    let (_silent, subject) = (bus.listener("/b"), kind.connect(&bus.options));
    assert_fails!(
        when_asleep(subject.closer(), || subject.get("/b", Duration::MAX)),
        Error::Closed
    );

    for options in [bus.options.clone(), bus.options.clone().send_timeout(5 * PATIENCE)] {
        let subject = kind.connect(&options);
        bus.while_stopped(|| {
            subject.fill_socket();
            assert_fails!(
                when_asleep(subject.closer(), || subject.publish("/b", "1")),
                Error::Closed
            );
        });
    }
}

fn closing_keeps_what_was_sent_and_what_was_read(kind: Kind) {
    let bus = bus::start();
    let (mut subject, mut other) = (kind.listener(&bus.options, "/a"), bus.listener("/b"));
    publish(&other, "/a", "read");
    either!(subject, flush()).unwrap();
    bus.while_stopped(|| {
        subject.publish("/b", "sent").unwrap();
        subject.closer()();
    });
    assert_eq!(other.receive(Some(PATIENCE)).unwrap().body, b"sent");
    assert_eq!(subject.next_message().1.unwrap(), "read");
    assert_eq!(subject.next_message().1, None);
}

fn closing_ends_the_attempts_to_reconnect(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    bus.kill();
    assert_fails!(subject.receive(), Error::Disconnected);
    assert_eq!(when_asleep(subject.closer(), || subject.next_message()).1, None);
    bus::restart(&mut bus);
    assert_fails!(either!(subject, wait_until_connected(Duration::MAX)), Error::Closed);
    bus.stats_when("only the asker is connected", |stats| stats.clients.len() == 1);
}

#[test]
fn a_waker_ends_a_receive_however_it_waits_and_loses_nothing() {
    let mut bus = bus::start();
    for busy_poll in [Duration::ZERO, Duration::MAX] {
        let mut client = subscribed(&bus.options.clone().busy_poll(busy_poll), "/a");
        let waker = client.waker().unwrap();
        for timeout in [None, Some(5 * PATIENCE)] {
            let mut receive = || assert_fails!(client.receive(timeout), Error::Woken);
            match busy_poll {
                Duration::ZERO => when_asleep(|| waker.wake_by_ref(), receive),
                _ => std::thread::scope(|scope| {
                    scope.spawn(|| waker.wake_by_ref());
                    receive();
                }),
            }
        }
        publish(&bus.client(), "/a", "kept");
        (0..3).for_each(|_| waker.wake_by_ref());
        assert_fails!(client.receive(None), Error::Woken);
        assert_eq!(client.receive(None).unwrap().body, b"kept");
    }

    let mut client = bus.listener("/a");
    let waker = client.waker().unwrap();
    bus.signal(Signal::KILL);
    assert_fails!(client.receive(None), Error::Disconnected);
    assert_fails!(
        when_asleep(|| waker.wake_by_ref(), || client.receive(None).map(drop)),
        Error::Woken
    );
    bus::restart(&mut bus);
    assert_fails!(client.receive(None), Error::Reconnected);
}

#[test]
fn a_waker_leaves_a_request_alone_though_that_thread_is_the_one_that_reads() {
    let bus = bus::start();
    let (mut client, mut responder) = (bus.listener("/a"), bus.listener("/b"));
    let (sender, waker) = (client.sender(), client.waker().unwrap());
    let pending = sender.start_request(&Message::new("get", "/b"), PATIENCE).unwrap();
    let wake_and_reply = || {
        let woken = when_asleep(|| waker.wake_by_ref(), || client.receive(None).map(drop));
        assert_fails!(woken, Error::Woken);
        responder.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
    };
    assert_eq!(when_asleep(wake_and_reply, || pending.wait()).unwrap().body(), b"87");
}

#[test]
fn a_wake_up_makes_the_descriptor_readable_and_a_waker_keeps_nothing_open() {
    let bus = bus::start();
    let mut client = bus.listener("/a");
    let waker = client.waker().unwrap();
    assert!(!is_readable(&client, Duration::ZERO));
    waker.wake_by_ref();
    assert!(is_readable(&client, Duration::ZERO));
    assert_fails!(client.receive(Some(Duration::ZERO)), Error::Woken);
    assert!(!is_readable(&client, Duration::ZERO));
    drop(client);
    until("it has gone", || bus.stats().clients.iter().all(|client| client.subscriptions == 0));
    waker.wake();
}

#[test]
fn a_loop_that_skips_notices_ends_when_the_client_is_closed() {
    let bus = bus::start();
    let mut client = bus.listener("/a");
    let (sender, waker) = (client.sender(), client.waker().unwrap());
    assert!(!client.receive(Some(Duration::ZERO)).unwrap_err().is_notice());
    waker.wake();
    assert!(client.receive(None).unwrap_err().is_notice());
    let end = when_asleep(|| sender.close(), || client.receive(None).unwrap_err());
    assert!(matches!(end, Error::Closed) && !end.is_notice(), "{end:?}");
    assert!(is_readable(&client, Duration::ZERO));
}
