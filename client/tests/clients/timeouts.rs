//! Waits with a limit: to receive, to send to a broker that is not reading, and to connect.
//! How late they end is measured by `fims-loadgen waits`.

use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use fims_client::{Client, Error, Features, Message, Options};
use fims_testkit::Folder;
use rustix::process::Signal;

use crate::subject::{Kind, Runtime, Subject, assert_fails, either, publish, when_asleep};
use crate::{PATIENCE, bus};

on_each_client!(
    a_send_that_cannot_wait_fails_and_never_arrives,
    the_send_timeout_covers_sends_replies_requests_and_batches,
    a_send_within_its_timeout_outlasts_a_stop,
    the_first_connection_waits_for_a_broker_that_starts_late,
    the_first_connection_gives_up_at_its_deadline_with_the_cause,
);

const SHORT: Duration = Duration::from_millis(15);

fn lasts_at_least(time: Duration, work: impl FnOnce()) {
    let started = Instant::now();
    work();
    assert!(started.elapsed() >= time, "it ended early");
}

fn assert_filler_and_then_nothing(listener: &mut Client, count: usize) {
    for _ in 0..count {
        assert_eq!(listener.receive(Some(PATIENCE)).unwrap().uri, b"/a/filler");
    }
    listener.flush().unwrap();
    assert_fails!(listener.receive(Some(Duration::ZERO)), Error::TimedOut);
}

fn a_send_that_cannot_wait_fails_and_never_arrives(kind: Kind) {
    let bus = bus::start();
    let (mut listener, mut subject) = (bus.listener("/a"), kind.listener(&bus.options, "/b"));
    listener.send(&Message::new("get", "/b").replyto("/a/reply")).unwrap();
    listener.flush().unwrap();
    let mut sent = 0;
    bus.while_stopped(|| {
        sent = subject.fill_socket();
        assert_fails!(subject.try_reply("stale"), Error::Full);
    });
    either!(subject, flush()).unwrap();
    assert_filler_and_then_nothing(&mut listener, sent);

    listener.send(&Message::new("get", "/b").replyto("/a/reply")).unwrap();
    subject.try_reply("fresh").unwrap();
    assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, b"fresh");
}

fn the_send_timeout_covers_sends_replies_requests_and_batches(kind: Kind) {
    let bus = bus::start();
    let mut listener = bus.listener("/a");
    let mut subject = kind.listener(&bus.options.clone().send_timeout(SHORT), "/b");
    let batching = kind.connect(&bus.with(Features::BATCH).send_timeout(SHORT));
    assert_fails!(subject.get("/nobody", PATIENCE), Error::NoResponders { .. });
    listener.send(&Message::new("get", "/b").replyto("/a/reply")).unwrap();
    listener.flush().unwrap();
    let mut sent = 0;
    bus.while_stopped(|| {
        sent = subject.fill_socket() + batching.fill_socket();
        let stale = [Message::new("set", "/a"); 2];
        lasts_at_least(SHORT, || assert_fails!(subject.publish("/a", "stale"), Error::Full));
        lasts_at_least(SHORT, || assert_fails!(subject.send_batch(&stale), Error::Full));
        lasts_at_least(SHORT, || assert_fails!(batching.send_batch(&stale), Error::Full));
        assert_fails!(subject.take(PATIENCE, Some("stale")), Error::Full);
        assert_fails!(subject.get("/a", PATIENCE), Error::Full);
    });
    either!(subject, flush()).unwrap();
    either!(batching, flush()).unwrap();
    assert_filler_and_then_nothing(&mut listener, sent);
}

fn a_send_within_its_timeout_outlasts_a_stop(kind: Kind) {
    let bus = bus::start();
    let mut listener = bus.listener("/b");
    let subject = kind.connect(&bus.options.clone().send_timeout(Duration::MAX));
    assert_fails!(subject.get("/nobody", PATIENCE), Error::NoResponders { .. });
    bus.signal(Signal::STOP);
    subject.fill_socket();
    assert_fails!(subject.get("/b", SHORT), Error::TimedOut);
    let resume = || bus.signal(Signal::CONT);
    when_asleep(resume, || subject.publish("/b", "waited")).unwrap();
    assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, b"waited");
}

#[test]
fn a_batch_that_found_no_room_keeps_its_messages_until_it_is_flushed_or_cleared() {
    let bus = bus::start();
    let (mut listener, client) = (bus.listener("/b"), bus.with(Features::BATCH).connect().unwrap());
    let [mut kept, mut cleared] = [(); 2].map(|()| client.batch());
    let subject = Subject::Blocking(client.into());
    bus.while_stopped(|| {
        subject.fill_socket();
        for (batch, body) in [(&mut kept, "kept"), (&mut cleared, "cleared")] {
            batch.try_send(&Message::new("set", "/b").body(body)).unwrap();
            assert_fails!(
                batch.try_send(&Message::new("set", "/b").body(&[0; 70_000])),
                Error::Full
            );
            assert_fails!(batch.try_flush(), Error::Full);
        }
        cleared.clear();
        drop(cleared);
    });
    either!(subject, flush()).unwrap();
    kept.try_flush().unwrap();
    either!(subject, flush()).unwrap();
    assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, b"kept");
    assert_filler_and_then_nothing(&mut listener, 0);
}

#[test]
fn a_timed_receive_never_ends_early_and_hears_what_comes_meanwhile() {
    let bus = bus::start();
    let (mut client, sender) = (bus.listener("/a"), bus.client());
    for has_waker in [false, true] {
        let _waker = has_waker.then(|| client.waker().unwrap());
        // On either side of the length at which the socket's own time-out comes into use.
        for wait in [1, 3, 30, 32, 70].map(Duration::from_millis) {
            lasts_at_least(wait, || assert_fails!(client.receive(Some(wait)), Error::TimedOut));
            let deadline = Instant::now() + wait;
            assert_fails!(client.receive_until(deadline), Error::TimedOut);
            assert!(Instant::now() >= deadline);
        }
        let receive = || client.receive_until(Instant::now() + PATIENCE).unwrap().body.to_vec();
        assert_eq!(when_asleep(|| publish(&sender, "/a", "meanwhile"), receive), b"meanwhile");
    }
}

#[test]
fn a_deadline_that_has_passed_gives_what_had_arrived_and_a_flood_cannot_prolong_it() {
    let bus = bus::start();
    let (mut client, sender) = (bus.listener("/a"), bus.client());
    for is_set_aside in [false, true] {
        (0..5).for_each(|_| publish(&sender, "/a", "before"));
        if is_set_aside {
            client.flush().unwrap();
        }
        let deadline = Instant::now();
        for _ in 0..5 {
            assert_eq!(client.receive_until(deadline).unwrap().body, b"before");
            publish(&sender, "/a", "after");
        }
        assert_fails!(client.receive_until(deadline), Error::TimedOut);
        let deadline = Instant::now();
        (0..5).for_each(|_| assert_eq!(client.receive_until(deadline).unwrap().body, b"after"));
        assert_fails!(client.receive_until(deadline), Error::TimedOut);
    }
    client.close();
    let deadline = Instant::now();
    (0..3).for_each(|_| assert_fails!(client.receive_until(deadline), Error::Closed));
}

fn the_first_connection_waits_for_a_broker_that_starts_late(kind: Kind) {
    let mut bus = bus::start();
    bus.kill();
    let options = bus.options.clone().connect_timeout(PATIENCE);
    let mut subject = when_asleep(|| bus::restart(&mut bus), || kind.listener(&options, "/a"));
    publish(&bus.client(), "/a", "heard");
    assert_eq!(subject.text(), "heard");
}

fn the_first_connection_gives_up_at_its_deadline_with_the_cause(kind: Kind) {
    let folder = Folder::default();
    let options = Options::new("test").socket(folder.socket()).answer_timeout(Duration::MAX);
    let fails_with = |why: &str| {
        lasts_at_least(4 * SHORT, || {
            let error =
                kind.try_connect(&options.clone().connect_timeout(4 * SHORT)).err().unwrap();
            assert!(
                matches!(error, Error::Connect { .. }) && error.to_string().contains(why),
                "{error}"
            );
        });
    };
    fails_with("No such file");
    drop(UnixListener::bind(folder.socket()).unwrap());
    fails_with("cannot connect");

    // Waiting mends neither of these.
    let patient = options.connect_timeout(Duration::MAX);
    assert_fails!(
        kind.try_connect(&patient.clone().key_file(folder.path())),
        Error::KeyFile { .. }
    );
    assert_fails!(
        kind.try_connect(&Options::new("").connect_timeout(Duration::MAX).socket(folder.socket())),
        Error::MissingField(_)
    );

    let bus = bus::start();
    let options = bus.options.clone().answer_timeout(Duration::MAX).connect_timeout(SHORT);
    bus.while_stopped(|| {
        let error = kind.try_connect(&options).err().unwrap().to_string();
        assert!(error.contains("sent no greeting"), "{error}");
    });
}

#[test]
fn dropping_an_async_connect_ends_its_attempts() {
    let (folder, runtime) = (Folder::default(), Runtime::new(Kind::Tokio));
    let options = Options::new("test").socket(folder.socket()).connect_timeout(Duration::MAX);
    let connect = fims_client::asynchronous::Client::connect(&options);
    assert!(runtime.block_on(async { tokio::time::timeout(SHORT, connect).await }).is_err());
    // This waits for the runtime's blocking threads.
    drop(runtime);
}
