//! The broker dies and comes back.

use std::time::Duration;

use fims_client::{Error, Features, Message};
use rustix::process::Signal;

use crate::PATIENCE;
use crate::bus;
use crate::subject::{Kind, assert_fails, either, publish};

on_each_client!(
    after_each_restart_it_is_subscribed_and_working,
    what_came_before_the_end_is_received_first,
    a_client_that_only_sends_reconnects_too,
    a_subscription_removed_meanwhile_stays_removed,
    without_reconnection_the_end_is_final,
    a_refused_restoration_is_told_and_tried_again,
);

fn after_each_restart_it_is_subscribed_and_working(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.with(Features::BATCH), "/a");
    for _ in 0..3 {
        bus.kill();
        assert_fails!(subject.receive(), Error::Disconnected);
        assert_fails!(subject.publish("/b", "1"), Error::Disconnected);
        assert_fails!(subject.send_batch(&[Message::new("pub", "/b")]), Error::Disconnected);
        assert_fails!(subject.add("/c"), Error::Disconnected);
        assert_fails!(either!(subject, wait_until_connected(Duration::ZERO)), Error::Disconnected);
        bus::restart(&mut bus);
        assert_fails!(subject.receive(), Error::Reconnected);

        let mut other = bus.listener("/b");
        publish(&other, "/a", "heard");
        assert_eq!(subject.text(), "heard");
        std::thread::scope(|scope| {
            scope.spawn(|| other.receive(Some(PATIENCE)).unwrap().reply("87").unwrap());
            assert_eq!(subject.get("/b", PATIENCE).unwrap().body(), b"87");
        });
    }
}

fn what_came_before_the_end_is_received_first(kind: Kind) {
    let mut bus = bus::start();
    let (mut subject, sender) = (kind.listener(&bus.options, "/a"), bus.client());
    (0..50).for_each(|number| publish(&sender, "/a", number.to_string()));
    // Unread at its death, this makes the kernel report a reset ahead of the messages.
    bus.signal(Signal::STOP);
    subject.publish("/b", "unread").unwrap();
    bus.kill();
    assert_fails!(either!(subject, flush()), Error::Disconnected);
    bus::restart(&mut bus);
    either!(subject, wait_until_connected(PATIENCE)).unwrap();
    publish(&bus.client(), "/a", "after");
    (0..50).for_each(|number| assert_eq!(subject.text(), number.to_string()));
    assert_fails!(subject.receive(), Error::Lost { count: Some(1) | None });
    assert_fails!(subject.receive(), Error::Disconnected);
    assert_fails!(subject.receive(), Error::Reconnected);
    assert_eq!(subject.text(), "after");
}

fn a_client_that_only_sends_reconnects_too(kind: Kind) {
    let mut bus = bus::start();
    let subject = kind.connect(&bus.options);
    bus.kill();
    assert_fails!(either!(subject, flush()), Error::Disconnected);
    bus::restart(&mut bus);
    let mut listener = bus.listener("/a");
    either!(subject, wait_until_connected(PATIENCE)).unwrap();
    subject.publish("/a", "back").unwrap();
    assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, b"back");
}

fn a_subscription_removed_meanwhile_stays_removed(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    subject.add("/b").unwrap();
    bus.kill();
    subject.remove("/b").unwrap();
    bus::restart(&mut bus);
    either!(subject, wait_until_connected(PATIENCE)).unwrap();
    let stats = bus.stats();
    assert_eq!(stats.clients.iter().map(|client| client.subscriptions).sum::<usize>(), 1);
}

fn without_reconnection_the_end_is_final(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.options.clone().reconnect(false), "/a");
    publish(&bus.client(), "/a", "last");
    bus::restart(&mut bus);
    assert_eq!(subject.text(), "last");
    (0..3).for_each(|_| assert_fails!(subject.receive(), Error::Disconnected));
    assert_fails!(subject.publish("/a", "1"), Error::Disconnected);
    assert_fails!(either!(subject, wait_until_connected(Duration::MAX)), Error::Disconnected);
    bus.kill();
    assert_fails!(kind.try_connect(&bus.options), Error::Connect { .. });
}

fn a_refused_restoration_is_told_and_tried_again(kind: Kind) {
    let mut bus = bus::start();
    let right = bus::restart_with_legacy_key(&mut bus, "right");
    let mut subject = kind.listener(&bus.options.clone().legacy_key_file(right), "/a");
    bus::restart_with_legacy_key(&mut bus, "wrong");
    assert_fails!(subject.receive(), Error::Disconnected);
    assert_fails!(subject.receive(), Error::LegacyKeyMismatch(_));
    assert_fails!(subject.publish("/a", "1"), Error::Disconnected);
    bus::restart_with_legacy_key(&mut bus, "right");
    assert_fails!(subject.receive(), Error::Reconnected);
}
