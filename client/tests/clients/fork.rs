//! A client that a forked child has inherited.

use std::fmt::Debug;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fims_client::{Error, Features, Message, asynchronous};
use futures_util::FutureExt;
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::blocking::is_readable;
use crate::subject::{Kind, Runtime, publish};
use crate::{PATIENCE, bus};

on_each_client!(async: an_async_client_fails_in_the_child_and_works_on_in_the_parent);

/// The child is given its copy of `inherited`, and the parent keeps its own.
#[allow(unsafe_code)]
fn in_child<T>(inherited: T, check: impl FnOnce(T)) -> T {
    // SAFETY: the child takes no lock that another thread can hold, but the allocator's, which the
    // C library resets for it.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: it only sets a timer, which ends a child that hangs.
        unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
        let panic = catch_unwind(AssertUnwindSafe(|| check(inherited))).err();
        if let Some(text) = panic.as_ref().and_then(|panic| panic.downcast_ref::<String>()) {
            let _ = rustix::io::write(std::io::stderr(), text.as_bytes());
        }
        // SAFETY: it leaves without running any of the test harness.
        unsafe { libc::_exit(panic.is_some().into()) }
    }
    let wait = || waitpid(Pid::from_raw(child), WaitOptions::empty());
    let (_, status) = rustix::io::retry_on_intr(wait).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "the child failed");
    inherited
}

#[track_caller]
fn assert_forked(outcome: Result<impl Debug, Error>) {
    let place = std::panic::Location::caller();
    let says_so = |error: &Error| error.to_string().contains("forked") && !error.is_notice();
    assert!(
        matches!(&outcome, Err(error @ Error::Forked) if says_so(error)),
        "{place}: {outcome:?}"
    );
}

#[test]
fn a_blocking_client_fails_in_the_child_and_works_on_in_the_parent() {
    let mut bus = bus::start();
    let [mut client, mut other] =
        ["/a", "/b"].map(|uri| fims_testkit::subscribed(&bus.with(Features::BATCH), uri));
    let message = Message::new("pub", "/b").body("from the child");
    let pending = client.start_request(&Message::new("get", "/b"), PATIENCE).unwrap();
    // One message is in the client's buffer at the fork. Another, and the reply, are in the socket.
    let mut sent = other.batch();
    ["1", "2"].iter().for_each(|body| sent.send(&Message::new("pub", "/a").body(body)).unwrap());
    drop(sent);
    assert_eq!(client.receive(Some(PATIENCE)).unwrap().body, b"1");
    other.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
    publish(&other, "/a", "3");
    let (mut batch, waker) = (client.batch(), client.waker().unwrap());
    batch.send(&Message::new("pub", "/b").body("gathered")).unwrap();

    let own = bus.options.clone().reconnect(false);
    let (mut client, pending, batch) =
        in_child((client, pending, batch), |(mut client, pending, mut batch)| {
            assert_forked(client.receive(None));
            assert_forked(client.receive_until(Instant::now()));
            let mut told = Vec::new();
            assert!(client.next_message(|error| told.push(error)).is_none() && told.len() == 1);
            assert_forked(Err::<(), _>(told.remove(0)));
            assert!(pending.is_ready());
            assert_forked(pending.wait());
            assert_forked(client.send(&message));
            assert_forked(client.try_send(&message));
            assert_forked(client.request(&message, PATIENCE));
            assert_forked(batch.send(&message));
            assert_forked(batch.flush());
            assert_forked(client.subscribe(["/c"]));
            assert_forked(client.remove_subscription("/a"));
            assert_forked(client.flush());
            assert_forked(client.wait_until_connected(PATIENCE));
            assert_forked(client.waker());
            waker.wake_by_ref();
            client.as_fd();
            client.close();
            drop((client, batch));
            publish(&own.connect().unwrap(), "/b", "on its own connection");
        });

    assert!(is_readable(&client, Duration::ZERO));
    assert_eq!(pending.wait().unwrap().body(), b"87");
    assert_eq!([(); 2].map(|()| client.receive(Some(PATIENCE)).unwrap().body[0]), *b"23");
    drop(batch);
    assert_eq!(other.receive(Some(PATIENCE)).unwrap().body, b"on its own connection");
    assert_eq!(other.receive(Some(PATIENCE)).unwrap().body, b"gathered");
    publish(&other, "/a", "4");
    assert_eq!(client.receive(Some(PATIENCE)).unwrap().body, b"4");
    bus::restart(&mut bus);
    assert!(matches!(client.receive(Some(PATIENCE)), Err(Error::Disconnected)));
    assert!(matches!(client.receive(Some(PATIENCE)), Err(Error::Reconnected)));
}

#[test]
#[allow(unsafe_code)]
fn a_child_goes_on_with_a_client_that_its_parent_has_closed_or_dropped() {
    let bus = bus::start();
    for closes in [true, false] {
        let (mut client, mut other) = (bus.listener("/a"), bus.listener("/b"));
        publish(&other, "/a", "before");
        // SAFETY: as in `in_child`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let mut echo = || {
                let body = client.receive(Some(PATIENCE))?.body.to_vec();
                client.send(&Message::new("pub", "/b").body(&body))
            };
            let (deadline, mut echoed) = (Instant::now() + PATIENCE, 0);
            while echoed < 2 && Instant::now() < deadline {
                echoed += usize::from(echo().is_ok());
            }
            // SAFETY: the same.
            unsafe { libc::_exit(0) }
        }
        if closes {
            client.close();
            assert!(matches!(client.receive(None), Err(Error::Closed)));
        } else {
            drop(client);
        }
        publish(&other, "/a", "after");
        for body in ["before", "after"] {
            assert_eq!(other.receive(Some(PATIENCE)).unwrap().body, body.as_bytes());
        }
        rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(child), WaitOptions::empty())).unwrap();
    }
}

fn an_async_client_fails_in_the_child_and_works_on_in_the_parent(kind: Kind) {
    let (bus, runtime) = (bus::start(), Runtime::new(kind));
    let (client, mut other) = (runtime.connect(&bus.options).unwrap(), bus.listener("/b"));
    let subscriber = runtime.block_on(client.subscribe("/a")).unwrap();
    let message = Message::new("get", "/b");
    let pending = runtime.block_on(client.start_request(&message, PATIENCE)).unwrap();
    publish(&other, "/a", "1");
    runtime.block_on(client.flush()).unwrap();

    let (_client, mut subscriber, pending) =
        in_child((client, subscriber, pending), |(client, mut subscriber, pending)| {
            assert_forked(subscriber.receive().now_or_never().unwrap().unwrap());
            assert!(subscriber.receive().now_or_never().unwrap().is_none());
            assert_forked(subscriber.unsubscribe().now_or_never().unwrap());
            assert_forked(pending.wait().now_or_never().unwrap());
            assert_forked(client.try_send(&message));
            assert_forked(client.send(&message).now_or_never().unwrap());
            assert_forked(client.send_batch(&[message]).now_or_never().unwrap());
            assert_forked(client.request(&message, PATIENCE).now_or_never().unwrap());
            assert_forked(client.subscribe("/c").now_or_never().unwrap());
            assert_forked(client.flush().now_or_never().unwrap());
            assert_forked(client.wait_until_connected(PATIENCE).now_or_never().unwrap());
            client.close();
            drop((client, subscriber));
        });

    other.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
    assert_eq!(runtime.block_on(pending.wait()).unwrap().body(), b"87");
    publish(&other, "/a", "2");
    for body in [b"1", b"2"] {
        assert_eq!(runtime.block_on(subscriber.receive()).unwrap().unwrap().body(), body);
    }
}

#[test]
fn a_child_that_shuts_down_the_inherited_runtime_leaves_its_parent_reading() {
    let bus = bus::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut subscriber = runtime.block_on(async {
        asynchronous::Client::connect(&bus.options).await.unwrap().subscribe("/a").await.unwrap()
    });
    let runtime = in_child(runtime, tokio::runtime::Runtime::shutdown_background);
    publish(&bus.client(), "/a", "heard");
    let next =
        runtime.block_on(async { tokio::time::timeout(PATIENCE, subscriber.receive()).await });
    assert_eq!(next.unwrap().unwrap().unwrap().body(), b"heard");
}
