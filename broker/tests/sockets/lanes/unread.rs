//! What lies in a lane: it lags, expires and is counted, and takes no memory once it has gone.

use std::time::Duration;

use fims_client::{Error, Features, Message, Subscription};

use super::{lanes_resident_kib, next_number, on_lane, send};
use crate::server::{PATIENCE, Server, eventually};
use crate::takeover::take_over;

on_each_driver!(
    what_a_program_was_not_handed_lags_and_is_counted_exactly_across_takeovers,
    the_age_limits_reach_into_a_lane,
);

fn what_a_program_was_not_handed_lags_and_is_counted_exactly_across_takeovers(driver: &str) {
    let mut old = Server::start(driver);
    let (mut slow, sender) =
        (on_lane(&old, Features::RECEIPTS, &["/a"]), on_lane(&old, Features::empty(), &[]));
    send(&sender, 0..100, 1);
    sender.flush().unwrap();
    // The library has then taken them all out of the ring.
    slow.flush().unwrap();
    assert_eq!(next_number(&mut slow), 0);
    old.stats_when("it lags", |stats| stats.clients[0].lag_ms >= 200);
    let new = take_over(&mut old, &["--io", driver]);
    assert!(new.stats().clients[0].lag_ms >= 200);
    send(&sender, 100..140, 1);
    sender.flush().unwrap();
    assert_eq!([next_number(&mut slow), next_number(&mut slow)], [1, 2]);
    drop(slow);
    let line = new.logged("messages left unread: 137");
    assert!(line.contains(&format!("\"on-lane\" (pid {})", std::process::id())));
    assert_eq!(new.stats().outbound.unread, 137);
}

fn the_age_limits_reach_into_a_lane(driver: &str) {
    let server = Server::with(driver, &["--command-age-max=200ms", "--pub-age-max=200ms"]);
    let mut slow = on_lane(&server, Features::EXPIRY | Features::RECEIPTS, &["/"]);
    let sender = on_lane(&server, Features::empty(), &[]);
    for (method, uri, body) in
        [("pub", "/a", "0"), ("set", "/a", "1"), ("pub", "/b", "2"), ("pub", "/a", "3")]
    {
        sender.send(&Message::new(method, uri).body(body)).unwrap();
    }
    server.stats_when("they are old", |stats| stats.clients[0].lag_ms >= 300);
    let (mut heard, mut expired) = (Vec::new(), 0);
    while heard.len() < 2 {
        match slow.receive(Some(PATIENCE)) {
            Err(Error::Expired { count }) => expired += count,
            message => heard.push(message.unwrap().body[0]),
        }
    }
    assert_eq!((&heard[..], expired), (&b"23"[..], 2));
    server.logged("expired before it read them: 2");
    let counted = server.stats().clients.remove(0);
    assert_eq!((counted.outbound.expired, counted.outbound.unread, counted.lag_ms), (2, 0, 0));
}

#[test]
fn a_member_that_has_stopped_is_still_passed_over_after_a_takeover() {
    let mut old = Server::start("auto");
    let [_stopped, mut free] = [(); 2].map(|()| {
        let member = (*old).client();
        member.subscribe([Subscription::to("/a").group("g")]).unwrap();
        member
    });
    let sender = (*old).client();
    let mut is_done_by_the_free = |number| {
        send(&sender, number..number + 1, 1);
        sender.flush().and(free.flush()).unwrap();
        free.receive(Some(Duration::ZERO)).is_ok()
    };
    eventually("one is passed over", || (0..3).all(&mut is_done_by_the_free).then_some(()));
    let _new = take_over(&mut old, &[]);
    assert!((0..10).all(is_done_by_the_free));
}

#[test]
fn silent_lanes_give_their_pages_back_also_to_a_successor_and_go_on() {
    let mut old = Server::start("auto");
    let (mut listener, sender) =
        (on_lane(&old, Features::RECEIPTS, &["/a"]), on_lane(&old, Features::RECEIPTS, &[]));
    let mut burst = |server: &Server| {
        server.while_stopped(|| send(&sender, 0..15, 100_000));
        sender.flush().unwrap();
        (0..15).for_each(|n| assert_eq!(next_number(&mut listener), n));
    };
    let shrink = |server: &Server| {
        assert!(lanes_resident_kib(server).iter().all(|&kib| kib > 1000));
        eventually("they shrink", || {
            lanes_resident_kib(server).iter().all(|&kib| kib <= 192).then_some(())
        });
    };
    burst(&old);
    shrink(&old);
    burst(&old);
    let new = take_over(&mut old, &[]);
    shrink(&new);
    burst(&new);
}
