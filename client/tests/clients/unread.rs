//! What a program has not been handed: its record, its expiry, and its loss with the broker.

use std::time::{Duration, Instant};

use fims_broker::AccessRules;
use fims_client::{Client, Error, Features, Message, Options, Subscription};
use fims_testkit::{Bus, Embedded, Folder, Process, eventually, until};
use fims_wire::stats::Outbound;
use futures_util::FutureExt;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;

use crate::subject::{Kind, Runtime, assert_fails, either, publish};
use crate::{PATIENCE, bus};

on_each_client!(
    what_was_in_hand_or_read_past_is_unread_when_it_leaves,
    a_command_that_expires_is_skipped_and_counted_wherever_it_waits,
    a_request_carries_its_time_out_and_its_reply_outlasts_the_age_limit,
    the_largest_message_keeps_its_deadline,
    a_stale_pub_is_skipped_only_for_a_newer_one_of_its_uri,
    a_revoked_subscription_is_told_and_spoils_no_other_call,
    a_reconnection_does_without_what_the_rules_no_longer_allow,
    a_flood_of_denied_messages_is_counted,
    a_sender_is_told_what_died_with_the_broker,
);

mod asynchronous {
    use super::*;

    on_each_client!(async:
        a_member_that_is_not_awaiting_is_passed_over,
        a_job_is_done_once_whatever_else_its_connection_hears,
        dropped_subscribers_put_their_messages_on_record,
    );

    /// A receive that has been given up, and a wait for notices, are no reason to read.
    fn a_member_that_is_not_awaiting_is_passed_over(kind: Kind) {
        let (bus, runtime) = (Bus::start(), Runtime::new(kind));
        let (client, sender) = (runtime.connect(&bus.options).unwrap(), bus.client());
        let (job, mut free) = (Subscription::to("/jobs").group("g"), bus.client());
        free.subscribe([job]).unwrap();
        runtime.block_on(async {
            let (mut stuck, mut other) =
                (client.subscribe(job).await.unwrap(), client.subscribe("/other").await.unwrap());
            let mut notices = client.notices().unwrap();
            for stream in [&mut stuck, &mut other, &mut notices] {
                assert!(stream.receive().now_or_never().is_none());
            }
            let mut done = 0;
            for _ in 0..200 {
                publish(&sender, "/jobs", "");
                tokio::task::yield_now().await;
                done += usize::from(free.receive(Some(Duration::ZERO)).is_ok());
            }
            let is_enough = || {
                done += usize::from(free.receive(Some(Duration::ZERO)).is_ok());
                done >= 160 || !free.has_lane()
            };
            until("the free member has had the jobs", is_enough);
        });
    }

    fn a_job_is_done_once_whatever_else_its_connection_hears(kind: Kind) {
        let (bus, runtime) = (Bus::start(), Runtime::new(kind));
        let clients = [(); 2].map(|()| runtime.connect(&bus.options).unwrap());
        let sender = bus.client();
        runtime.block_on(async {
            let (mut members, mut monitors) = (Vec::new(), Vec::new());
            for client in &clients {
                for _ in 0..2 {
                    members.push(client.subscribe(Subscription::to("/jobs").group("g")).await);
                }
                monitors.push(client.subscribe(Subscription::to("/").passive()).await);
            }
            (0..20).for_each(|number| publish(&sender, "/jobs", [number]));
            let mut heard = Vec::new();
            for stream in members.into_iter().chain(monitors) {
                let (mut stream, mut bodies) = (stream.unwrap(), Vec::new());
                stream.unsubscribe().await.unwrap();
                while let Some(message) = stream.receive().await {
                    bodies.push(message.unwrap().body()[0]);
                }
                heard.push(bodies);
            }
            let mut done = heard[..4].concat();
            done.sort();
            let all: Vec<_> = (0..20).collect();
            assert_eq!([&done, &heard[4], &heard[5]], [&all; 3]);
        });
    }

    fn dropped_subscribers_put_their_messages_on_record(kind: Kind) {
        let (bus, runtime) = (Bus::start(), Runtime::new(kind));
        let (client, sender) = (runtime.connect(&bus.options).unwrap(), bus.client());
        runtime.block_on(async {
            let mut streams = Vec::new();
            for uri in ["/a", "/a", "/b"] {
                streams.push(client.subscribe(uri).await.unwrap());
            }
            (0..5).for_each(|_| publish(&sender, "/a", ""));
            streams[0].receive().await.unwrap().unwrap();
            (0..3).for_each(|_| publish(&sender, "/b", ""));
            drop(streams);
            // Nothing is awaited, and yet every subscription goes.
            while bus.broker().stats().outbound.unread != 7 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
    }
}

const BRIEF: Duration = Duration::from_millis(200);

fn wait_for_record(bus: &Bus<Embedded>, is_shown: impl Fn(Outbound) -> bool) {
    until("it is on record", || is_shown(bus.broker().stats().outbound));
}

fn send(sender: &Client, message: Message<'_>) {
    sender.send(&message).unwrap();
    sender.flush().unwrap();
}

fn what_was_in_hand_or_read_past_is_unread_when_it_leaves(kind: Kind) {
    for (reads_past, closes) in [(false, false), (true, false), (false, true), (true, true)] {
        let bus = Bus::start();
        let mut subject = kind.listener(&bus.with(Features::BATCH), "/a");
        let sender = kind.connect(&bus.with(Features::BATCH));
        sender.send_batch(&[Message::new("set", "/a"); 10]).unwrap();
        either!(sender, flush()).unwrap();
        (0..3).for_each(|_| drop(subject.receive().unwrap()));
        if reads_past {
            sender.send_batch(&[Message::new("set", "/a"); 5]).unwrap();
            either!(sender, flush()).unwrap();
            either!(subject, flush()).unwrap();
        }
        subject.receive().unwrap();
        if closes {
            subject.closer()();
        } else {
            drop(subject);
        }
        until("it has left", || bus.broker().stats().clients.len() == 1);
        assert_eq!(bus.broker().stats().outbound.unread, if reads_past { 11 } else { 6 });
    }
}

fn a_command_that_expires_is_skipped_and_counted_wherever_it_waits(kind: Kind) {
    let bus = Bus::start();
    let (mut subject, sender) = (kind.listener(&bus.options, "/a"), bus.client());
    let mut skipped = 0;
    for reads_past in [false, true] {
        let (soon, late) = (Instant::now() + BRIEF, Instant::now() + 5 * PATIENCE);
        (0..3).for_each(|_| send(&sender, Message::new("set", "/a").body("stale").deadline(soon)));
        send(&sender, Message::new("pub", "/a").body("state").deadline(soon));
        send(&sender, Message::new("set", "/a").body("fresh").deadline(late));
        if reads_past {
            either!(subject, flush()).unwrap();
        }
        std::thread::sleep(soon - Instant::now());
        let (notices, body) = subject.next_message();
        assert_eq!(body.unwrap(), "state");
        // On a slow host the broker may have shed some itself.
        for notice in notices {
            let (Error::Expired { count } | Error::Gap { shed: count }) = notice else { panic!() };
            skipped += count;
        }
        let deadline = subject.receive().unwrap().deadline().unwrap();
        // Two clients round to microseconds, and the broker may bring it forward.
        assert!((late - PATIENCE..late + Duration::from_millis(1)).contains(&deadline));
    }
    assert_eq!(skipped, 6);
    wait_for_record(&bus, |it| it.expired + it.shed.timed_out == 6 && it.unread == 0);
}

fn a_request_carries_its_time_out_and_its_reply_outlasts_the_age_limit(kind: Kind) {
    let bus = Bus::start();
    let (subject, mut responder) = (kind.connect(&bus.options), bus.listener("/a"));
    assert_fails!(subject.get("/nobody", PATIENCE), Error::NoResponders { .. });
    assert_fails!(subject.get("/a", BRIEF), Error::TimedOut);
    let skipped = responder.receive(Some(PATIENCE));
    assert_fails!(skipped, Error::Expired { count: 1 } | Error::Gap { shed: 1 });

    let bus = Bus::start_with(|config, _| config.command_age_max = Some(5 * BRIEF));
    let (caller, mut responder) = (bus.client(), kind.listener(&bus.options, "/a"));
    let pending = caller.start_request(&Message::new("get", "/a"), PATIENCE).unwrap();
    assert!(responder.take(PATIENCE, Some("87")).unwrap().deadline().is_some());
    either!(responder, flush()).unwrap();
    caller.flush().unwrap();
    std::thread::sleep(6 * BRIEF);
    assert_eq!(pending.wait().unwrap().body(), b"87");
}

fn the_largest_message_keeps_its_deadline(kind: Kind) {
    let bus = bus::start();
    let (subject, mut listener) = (kind.connect(&bus.with(Features::BATCH)), bus.listener("/a"));
    let body = vec![0; subject.max_message_size() - 12 - "set/atest".len()];
    let small = Message::new("set", "/a");
    let timed = small.deadline(Instant::now() + 5 * PATIENCE);
    subject.send_batch(&[small, timed, timed.body(&body), small]).unwrap();
    let mut has_deadline = |()| listener.receive(Some(PATIENCE)).unwrap().deadline().is_some();
    assert_eq!([(); 4].map(&mut has_deadline), [false, true, true, false]);
}

fn a_stale_pub_is_skipped_only_for_a_newer_one_of_its_uri(kind: Kind) {
    let bus = Bus::start_with(|config, _| config.pub_age_max = Some(BRIEF));
    let (mut subject, sender) = (kind.listener(&bus.options, "/a"), bus.client());
    publish(&sender, "/a/meter", "old");
    publish(&sender, "/a/alarm", "lone");
    // So the newer one is in another packet.
    publish(&sender, "/a/large", [b'.'; 20_000]);
    publish(&sender, "a//meter", "new");
    std::thread::sleep(2 * BRIEF);
    let (notices, body) = subject.next_message();
    assert!(matches!(notices[..], [Error::Expired { count: 1 }]), "{notices:?}");
    assert_eq!(body.unwrap(), "lone");
    assert_eq!((subject.text().len(), subject.text()), (20_000, "new".into()));
}

fn rules(folder: &Folder, heard: &str) -> AccessRules {
    let rule = format!("[[allow]]\neveryone = true\nsubscribe = [{heard}]\nsend = [\"/\"]\n");
    AccessRules::load(&folder.file("rules", rule)).unwrap()
}

fn a_revoked_subscription_is_told_and_spoils_no_other_call(kind: Kind) {
    let bus = Bus::start_with(|config, folder| config.access = Some(rules(folder, "'/a', '/b'")));
    let mut subject = kind.listener(&bus.options, "/a");
    bus.broker().handle().set_access(Some(rules(&bus.folder, "'/b'")));
    assert_fails!(subject.receive(), Error::Revoked { uri } if uri == b"/a");
    subject.add("/b").unwrap();
    publish(&bus.client(), "/b", "heard");
    assert_eq!(subject.text(), "heard");
}

fn a_reconnection_does_without_what_the_rules_no_longer_allow(kind: Kind) {
    let mut bus = Bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    subject.add("/b").unwrap();
    bus.stop();
    let mut config = bus.config().clone();
    config.access = Some(rules(&bus.folder, "'/b', '/c'"));
    let _broker = fims_broker::Broker::start(&config).unwrap();
    let revoked = eventually("it is told", || match subject.receive() {
        Err(Error::Revoked { uri }) => Some(uri),
        Err(Error::Disconnected | Error::Reconnected) => None,
        other => panic!("{other:?}"),
    });
    assert_eq!(revoked, b"/a");
    subject.add("/c").unwrap();
    assert_fails!(subject.add("/a"), Error::Refused(_));
    publish(&bus.client(), "/b", "heard");
    assert_eq!(eventually("it hears", || subject.receive().ok()).body(), b"heard");
}

fn a_flood_of_denied_messages_is_counted(kind: Kind) {
    let bus = Bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    subject.send_batch(&vec![Message::new("set", "/_bus"); 20_000]).unwrap();
    until("all are denied", || bus.broker().stats().inbound.denied == 20_000);
    let (mut told, mut notices) = (0, 0);
    while told < 20_000 {
        notices += 1;
        told += match subject.receive() {
            Err(Error::Denied { .. }) => 1,
            Err(Error::MoreDenied { count }) => count,
            other => panic!("{other:?}"),
        };
    }
    assert!(told == 20_000 && notices < told, "{told} in {notices} notices");
}

fn a_sender_is_told_what_died_with_the_broker(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.listener(&bus.options, "/a");
    let has_lane = bus.client().has_lane();
    subject.publish("/b", "routed").unwrap();
    either!(subject, flush()).unwrap();
    bus.signal(Signal::STOP);
    let timed = Message::new("set", "/b").deadline(Instant::now() + PATIENCE);
    subject.send_batch(&[timed; 10]).unwrap();
    bus.kill();
    let unaware = (0..1000).take_while(|_| subject.publish("/b", "").is_ok()).count() as u64;
    let expected = has_lane.then_some(10 + unaware);
    assert_fails!(subject.receive(), Error::Lost { count } if *count == expected);
    assert_fails!(subject.receive(), Error::Disconnected);
}

const ENDING_VARIABLE: &str = "FIMS_TEST_ENDING";

#[test]
#[ignore = "no test: another runs this program again with this name, to read its standard error"]
fn only_send() {
    let Ok(ending) = std::env::var(ENDING_VARIABLE) else { return };
    let mut lines = std::io::stdin().lines();
    let client = Options::new("test").reconnect(ending == "none").connect().unwrap();
    eprintln!("connected");
    lines.next();
    (0..10).for_each(|_| client.send(&Message::new("set", "/a")).unwrap());
    let socket = client.duplicate_socket().unwrap();
    eprintln!("all sent");
    // The kernel may close a killed broker's sockets some time after its process has gone.
    poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], None).unwrap();
    match &*ending {
        "close" => client.close(),
        "drop" => drop(client),
        "send" => while client.send(&Message::new("set", "/a")).is_ok() {},
        _ => drop(lines.next()),
    }
    std::process::exit(0)
}

#[test]
fn a_program_that_only_sends_has_its_loss_on_standard_error() {
    for ending in ["close", "drop", "send", "none"] {
        let (mut bus, (input, mut go_on)) = (bus::start(), std::io::pipe().unwrap());
        let mut command = bus.command(
            std::env::current_exe().unwrap(),
            &["--exact", "unread::only_send", "--ignored", "--nocapture"],
        );
        let sender = Process::spawn(command.env(ENDING_VARIABLE, ending).stdin(input));
        sender.logged("connected");
        bus.signal(Signal::STOP);
        std::io::Write::write_all(&mut go_on, b"\n").unwrap();
        sender.logged("all sent");
        bus.kill();
        assert!(sender.logged("lost: the broker ended").starts_with("fims: "));
    }
}
