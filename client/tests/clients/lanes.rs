//! What a socket does by itself, and a lane has to be made to do.

use std::time::Duration;

use fims_client::{Error, Message};
use rustix::process::Signal;

use crate::blocking::is_readable;
use crate::subject::{Kind, Subject, assert_fails};
use crate::{PATIENCE, bus};

on_each_client!(a_lane_is_the_default_also_after_reconnecting);

fn a_lane_is_the_default_also_after_reconnecting(kind: Kind) {
    let has_lane = |subject: &Subject| match subject {
        Subject::Blocking(client) => client.has_lane(),
        Subject::Async { client, .. } => client.has_lane(),
    };
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    assert!(has_lane(&subject) && !has_lane(&kind.connect(&bus.options.clone().lane(false))));
    bus::restart(&mut bus);
    assert_fails!(subject.receive(), Error::Disconnected);
    assert_fails!(subject.receive(), Error::Reconnected);
    assert!(has_lane(&subject));
}

#[test]
fn a_client_that_only_sends_learns_that_the_broker_was_killed_while_awake() {
    let mut bus = bus::start();
    let client = bus.options.clone().reconnect(false).connect().unwrap();
    let send = || client.send(&Message::new("pub", "/a"));
    bus.signal(Signal::STOP);
    // After this one it rings no more bells.
    send().unwrap();
    bus.kill();
    // Two ticks of the slowest kernel.
    std::thread::sleep(Duration::from_millis(25));
    assert_fails!(send(), Error::Disconnected);
}

#[test]
fn a_client_that_polls_for_ever_still_learns_of_the_end() {
    let mut bus = bus::start();
    let mut client =
        bus.options.clone().busy_poll(Duration::MAX).reconnect(false).connect().unwrap();
    bus.kill();
    assert_fails!(client.receive(Some(PATIENCE)), Error::Disconnected);
}

#[test]
fn the_descriptor_is_readable_for_as_long_as_frames_that_came_together_are_left() {
    let bus = bus::start();
    let (mut listener, sender) = (bus.listener("/a"), bus.client());
    for count in [3, 1, 2000] {
        (0..count).for_each(|_| sender.send(&Message::new("pub", "/a")).unwrap());
        sender.flush().unwrap();
        for left in (0..count).rev() {
            listener.receive(Some(PATIENCE)).unwrap();
            assert_eq!(is_readable(&listener, Duration::ZERO), left > 0);
        }
    }
}

#[test]
fn threads_that_share_a_full_ring_all_get_their_turns() {
    let bus = bus::start();
    let mut listener = bus.listener("/a");
    let sender = bus.with(fims_client::Features::LOSSLESS).connect().unwrap();
    std::thread::scope(|scope| {
        for (thread, bytes) in [(0, 1), (1, 1), (2, 3000), (3, 90_000)] {
            let (sender, body) = (sender.sender(), vec![thread; bytes]);
            let send = move |_| sender.send(&Message::new("pub", "/a").body(&body)).unwrap();
            scope.spawn(move || (0..1500).for_each(send));
        }
        let mut counts = [0; 4];
        for _ in 0..6000 {
            let body = listener.receive(Some(PATIENCE)).unwrap().body;
            assert_eq!(body[0], body[body.len() - 1]);
            counts[usize::from(body[0])] += 1;
        }
        assert_eq!(counts, [1500; 4]);
    });
}
