//! Bodies that are built and read where they lie in a lane, and the same calls where they cannot be.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fims_client::{Client, Error, Message, Stats};
use fims_testkit::until;

use crate::subject::assert_fails;
use crate::{PATIENCE, bus};

fn send(sender: &Client, message: &Message<'_>, number: u8) {
    let build = |body: &mut [u8]| {
        body[..size_of_body(number)].fill(number);
        size_of_body(number)
    };
    sender.send_with(message, 90_000, build).unwrap();
}

fn size_of_body(number: u8) -> usize {
    [9000, 70_000, 20_000, 0, 90_000, 30_000, 50][usize::from(number) % 7]
}

fn is_in_a_lane(body: &[u8]) -> bool {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("fims-lane")).any(|line| {
        let mut bounds = line.split(['-', ' ']).map(|it| usize::from_str_radix(it, 16).unwrap());
        (bounds.next().unwrap()..bounds.next().unwrap()).contains(&body.as_ptr().addr())
    })
}

#[test]
fn bodies_come_whole_and_in_order_and_lie_in_the_lane_only_if_they_are_plain() {
    for is_sealed in [false, true] {
        let bus = bus::start();
        let options = if is_sealed { bus.sealing() } else { bus.options.clone() };
        let (sender, mut listener) = (options.connect().unwrap(), options.connect().unwrap());
        listener.subscribe(["/a"]).unwrap();
        let mut in_a_lane = 0;
        for first in (0..240).step_by(20) {
            (first..first + 20).for_each(|it| send(&sender, &Message::new("set", "/a"), it));
            sender.flush().unwrap();
            for number in first..first + 20 {
                let look = |message: fims_client::Incoming<'_>| {
                    assert!(
                        message.uri == b"/a" && *message.body == vec![number; size_of_body(number)]
                    );
                    usize::from(is_in_a_lane(message.body))
                };
                in_a_lane += listener.receive_with(Some(PATIENCE), look).unwrap();
            }
        }
        assert_eq!(in_a_lane > 0, listener.has_lane() && !is_sealed);
        drop(listener);
        let has_left = |stats: &Stats| stats.clients.iter().all(|it| it.subscriptions == 0);
        assert_eq!(bus.stats_when("it has left", has_left).outbound.unread, 0);
    }
}

#[test]
fn a_failure_or_a_panic_in_either_closure_costs_only_that_message() {
    let bus = bus::start();
    let (sender, mut listener, message) =
        (bus.client(), bus.listener("/a"), Message::new("set", "/a"));
    assert_fails!(sender.send_with(&message, 5, |_| 6), Error::MessageTooLarge { bytes: 6, .. });
    assert_fails!(sender.send_with(&message, usize::MAX, |_| 0), Error::MessageTooLarge { .. });
    let fails = |work: &mut dyn FnMut()| assert!(catch_unwind(AssertUnwindSafe(work)).is_err());
    fails(&mut || sender.send_with(&message, 5, |_| panic!("on purpose")).unwrap());
    [1, 2, 4].into_iter().for_each(|number| send(&sender, &message, number));
    sender.flush().unwrap();
    assert_eq!(listener.receive_with(Some(PATIENCE), |it| it.body[0]).unwrap(), 1);
    fails(&mut || listener.receive_with(Some(PATIENCE), |_| panic!("on purpose")).unwrap());
    assert_eq!(listener.receive_with(Some(PATIENCE), |it| it.body[0]).unwrap(), 4);
    listener.flush().unwrap();
}

#[test]
fn a_large_command_still_expires_and_a_large_request_is_answered_from_the_closure() {
    let bus = bus::start();
    let (mut sender, mut listener) = (bus.listener("/reply"), bus.listener("/a"));
    let (request, soon) =
        (Message::new("set", "/a").replyto("/reply"), Instant::now() + Duration::from_millis(100));
    [(request, 1), (request, 2), (request.deadline(soon), 4), (request, 5)]
        .iter()
        .for_each(|(message, number)| send(&sender, message, *number));
    until("it has expired", || Instant::now() > soon + Duration::from_millis(1));
    let mut answer =
        || listener.receive_with(Some(PATIENCE), |it| it.reply(&it.body[..1]).unwrap());
    assert!(answer().is_ok() && answer().is_ok());
    assert_fails!(answer(), Error::Expired { .. } | Error::Gap { .. });
    answer().unwrap();
    for number in [1, 2, 5] {
        assert_eq!(sender.receive(Some(PATIENCE)).unwrap().body, [number]);
    }
}
