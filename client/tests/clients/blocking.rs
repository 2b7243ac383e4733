//! What only the blocking client has: threads, a descriptor, borrowed messages and `Batch`.

use std::time::Duration;

use fims_client::{Client, Error, Features, Message};
use rustix::event::{PollFd, PollFlags, poll};

use crate::PATIENCE;
use crate::bus;
use crate::subject::{assert_fails, publish};

pub fn is_readable(client: &Client, timeout: Duration) -> bool {
    let timeout = timeout.try_into().unwrap();
    let mut polled = [PollFd::new(client, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&timeout))).unwrap() == 1
}

#[test]
fn threads_send_request_and_subscribe_while_another_receives() {
    let bus = bus::start();
    let (mut echo, mut client) = (bus.listener("/echo"), bus.listener("/back"));
    let (threads, rounds) = (4u8, 200u8);
    let total = usize::from(threads) * usize::from(rounds);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..2 * total {
                let message = echo.receive(Some(PATIENCE)).unwrap();
                message.reply(message.body).unwrap();
            }
        });
        for thread in 0..threads {
            let sender = client.sender();
            scope.spawn(move || {
                for round in 0..rounds {
                    let body = [thread, round];
                    let message = Message::new("get", "/echo").body(&body);
                    sender.send(&message.replyto("/back")).unwrap();
                    assert_eq!(sender.request(&message, PATIENCE).unwrap().body(), body);
                    sender.add_subscription(&format!("/{thread}/{}", round % 10)).unwrap();
                }
            });
        }
        let mut due = [0; 4];
        for _ in 0..total {
            let &[thread, round] = client.receive(None).unwrap().body else { panic!() };
            assert_eq!(round, due[usize::from(thread)]);
            due[usize::from(thread)] += 1;
        }
    });
    bus.stats_when("all are subscribed", |stats| {
        stats.clients.iter().any(|client| client.subscriptions == 42)
    });
}

#[test]
fn messages_that_precede_an_answer_are_kept_in_order() {
    let bus = bus::start();
    let [mut listener, sender] = [(); 2].map(|()| bus.with(Features::BATCH).connect().unwrap());
    listener.subscribe(["/a"]).unwrap();
    for round in 0..3u8 {
        let mut batch = sender.batch();
        (0..10)
            .for_each(|n| batch.send(&Message::new("pub", "/a").body(&[round * 10 + n])).unwrap());
        drop(batch);
        sender.flush().unwrap();
    }
    // Some are in the middle of a packet, some set aside, and some still in the socket.
    for n in 0..30 {
        assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, [n]);
        if n % 4 == 0 {
            listener.subscribe(["/a", "/b"]).unwrap();
        }
    }
}

#[test]
fn a_list_replaces_the_subscriptions_but_not_the_one_for_replies() {
    let bus = bus::start();
    let (client, mut other) = (bus.listener("/a"), bus.listener("/b"));
    let first = client.start_request(&Message::new("get", "/b"), PATIENCE).unwrap();
    client.subscribe([""; 0]).unwrap();
    assert_fails!(other.request(&Message::new("get", "/a"), PATIENCE), Error::NoResponders { .. });
    assert!(!first.is_ready());
    other.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
    other.flush().unwrap();
    assert!(first.is_ready());
    assert_eq!(first.wait().unwrap().body(), b"87");
}

#[test]
fn a_reply_that_came_in_time_is_found_after_the_deadline() {
    let bus = bus::start();
    let lasting = bus.options.clone().without_features(Features::EXPIRY);
    let (client, mut other) = (fims_testkit::subscribed(&lasting, "/a"), bus.listener("/b"));
    assert_fails!(client.request(&Message::new("get", "/c"), PATIENCE), Error::NoResponders { .. });
    let pending = client.start_request(&Message::new("get", "/b"), Duration::ZERO).unwrap();
    (0..5).for_each(|_| publish(&other, "/a", "ahead"));
    other.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
    other.flush().unwrap();
    assert_eq!(pending.wait().unwrap().body(), b"87");
}

#[test]
fn a_wait_behind_too_much_fails_and_loses_nothing() {
    let bus = bus::start();
    let (mut client, sender) = (bus.listener("/a"), bus.client());
    let nobody = Message::new("get", "/nobody");
    let mut sent = 0;
    while let Err(Error::NoResponders { .. } | Error::TimedOut) =
        client.request(&nobody, Duration::from_millis(100))
    {
        (0..10).for_each(|_| publish(&sender, "/a", vec![0; 90_000]));
        sent += 10;
        assert!(sent < 500, "it keeps over 45 MB");
    }
    assert_fails!(client.request(&nobody, Duration::ZERO), Error::TooManyUnread);
    assert!((0..sent).all(|_| client.receive(Some(PATIENCE)).unwrap().body.len() == 90_000));
    client.flush().unwrap();
}

#[test]
fn the_descriptor_is_readable_just_when_there_is_something_through_a_restart() {
    let mut bus = bus::start();
    let mut client = bus.listener("/a");
    let next = |client: &mut Client| {
        loop {
            assert!(is_readable(client, PATIENCE));
            match client.receive(Some(Duration::ZERO)) {
                Err(Error::TimedOut) => {}
                other => return other.map(|message| message.body.to_vec()),
            }
        }
    };
    assert!(!is_readable(&client, Duration::ZERO));
    publish(&bus.client(), "/a", "set aside");
    client.flush().unwrap();
    assert_eq!(next(&mut client).unwrap(), b"set aside");
    bus.kill();
    assert_fails!(next(&mut client), Error::Disconnected);
    assert!(!is_readable(&client, Duration::from_millis(50)));
    bus::restart(&mut bus);
    assert_fails!(next(&mut client), Error::Reconnected);
    publish(&bus.client(), "/a", "in the socket");
    assert_eq!(next(&mut client).unwrap(), b"in the socket");
    assert!(!is_readable(&client, Duration::ZERO));
}

#[test]
fn a_batch_waits_for_flush_and_sends_nothing_stale_on_a_new_connection() {
    let mut bus = bus::start();
    let mut client = bus.with(Features::BATCH).connect().unwrap();
    let mut batch = client.batch();
    batch.send(&Message::new("set", "/a").body("stale")).unwrap();
    client.flush().unwrap();
    assert_eq!(bus.stats().inbound.unrouted, 0);
    bus::restart(&mut bus);
    assert_fails!(client.receive(Some(PATIENCE)), Error::Disconnected);
    assert_fails!(client.receive(Some(PATIENCE)), Error::Reconnected);
    let mut listener = bus.listener("/a");
    assert_fails!(batch.send(&Message::new("set", "/a").body("told")), Error::Disconnected);
    batch.send(&Message::new("set", "/a").body("fresh")).unwrap();
    batch.flush().unwrap();
    assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, b"fresh");
}
