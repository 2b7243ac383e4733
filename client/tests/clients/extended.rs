//! Last values, groups, patterns, passive subscriptions, waiting for a responder and asking everyone.

use std::time::{Duration, Instant};

use fims_client::{Error, Message, Options, OwnedFrame, Subscription};
use fims_testkit::Script;
use fims_wire::subscription;
use fims_wire::{Dialect, Frame};

use crate::subject::{Kind, Subject, assert_fails, either, gather, publish};
use crate::{PATIENCE, bus};

on_each_client!(
    last_values_go_only_to_the_call_or_subscription_that_asked,
    a_reconnection_restores_every_option,
    a_wait_for_a_responder_outlasts_a_restart_or_times_out,
    every_reply_is_collected_until_the_count_or_the_time_out,
    a_broker_that_lacks_a_feature_is_told_by_name_and_passive_falls_back,
);

fn bodies(messages: Result<Vec<OwnedFrame>, Error>) -> Vec<String> {
    messages.unwrap().iter().map(|one| one.body().escape_ascii().to_string()).collect()
}

/// Its body, and whether it is a last value.
fn next(subject: &mut Subject) -> (Vec<u8>, bool) {
    let message = subject.receive().unwrap();
    (message.body().into(), message.last_value_age().is_some())
}

fn last_values_go_only_to_the_call_or_subscription_that_asked(kind: Kind) {
    let bus = bus::start();
    let sender = bus.client();
    ["a", "b"].iter().for_each(|name| publish(&sender, &format!("/kept/{name}/kw"), name));
    let mut subject = kind.listener(&bus.options, "/kept/b");
    assert_eq!(bodies(gather!(subject, last_values(["/*/*/kw"]))), ["a", "b"]);
    assert_eq!(bodies(gather!(subject, last_values(["/kept/c"]))), [""; 0]);
    assert_fails!(gather!(subject, last_values(["/kept*"])), Error::Refused(_));
    subject.assert_nothing_came();
    subject.add(Subscription::to("/*/a").with_last_values()).unwrap();
    publish(&sender, "/kept/a/kw", "live");
    assert_eq!([(); 2].map(|()| next(&mut subject)), [("a".into(), true), ("live".into(), false)]);
    // The whole list is sent again, and must not bring the values again.
    subject.add("/other").unwrap();
    subject.assert_nothing_came();
    assert_eq!(either!(subject, drop_last_values(["/kept/a"])).unwrap(), 1);
    assert_eq!(bodies(gather!(subject, last_values(["/"]))), ["b"]);
}

fn a_reconnection_restores_every_option(kind: Kind) {
    let mut bus = bus::start();
    let mut subject = kind.connect(&bus.options);
    subject.add(Subscription::to("/_bus/clients/*").with_last_values().passive()).unwrap();
    assert!(next(&mut subject).1);
    bus::restart(&mut bus);
    let (notices, body) = subject.next_message();
    assert!(matches!(notices[..], [.., Error::Reconnected]), "{notices:?}");
    assert!(body.unwrap().starts_with(r#"{"state":"up","name":"test","id":1,"#));
}

fn a_wait_for_a_responder_outlasts_a_restart_or_times_out(kind: Kind) {
    let mut bus = bus::start();
    let (subject, began) = (kind.connect(&bus.options), Instant::now());
    let briefly = Duration::from_millis(30);
    assert_fails!(either!(subject, wait_for_responder("/db", briefly)), Error::TimedOut);
    assert!(began.elapsed() >= briefly);
    std::thread::scope(|scope| {
        let responder = scope.spawn(|| {
            bus::restart(&mut bus);
            bus.listener("/db")
        });
        either!(subject, wait_for_responder("/db/a", PATIENCE)).unwrap();
        drop(responder.join());
    });
}

fn every_reply_is_collected_until_the_count_or_the_time_out(kind: Kind) {
    let bus = bus::start();
    let (subject, request) = (kind.connect(&bus.options), &Message::new("get", "/version"));
    assert_fails!(
        gather!(subject, request_all(request, PATIENCE, None)),
        Error::NoResponders { .. }
    );
    std::thread::scope(|scope| {
        for mut responder in [(); 3].map(|()| bus.listener("/version")) {
            let mut reply =
                move |body| responder.receive(Some(PATIENCE)).unwrap().reply(body).unwrap();
            scope.spawn(move || ["1", "2", "3"].map(&mut reply));
        }
        assert_eq!(bodies(gather!(subject, request_all(request, PATIENCE, Some(2)))), ["1"; 2]);
        assert_eq!(bodies(gather!(subject, request_all(request, PATIENCE, Some(3)))), ["2"; 3]);
        let (timeout, began) = (Duration::from_millis(300), Instant::now());
        let in_time = bodies(gather!(subject, request_all(request, timeout, None)));
        assert!(began.elapsed() >= timeout && in_time.iter().all(|body| body == "3"));
    });
}

fn a_broker_that_lacks_a_feature_is_told_by_name_and_passive_falls_back(kind: Kind) {
    Script::play(
        |accept| {
            let server = accept();
            server.shake_hands("old");
            // An async subscriber that has failed takes itself off the list.
            let (wanted, mut list) = (subscription::encode(&["/a".into()]).unwrap(), Vec::new());
            while list != wanted {
                let packet = server.hear();
                let Frame { method, body, .. } = Frame::parse(&packet, Dialect::Long).unwrap();
                assert_eq!(method, b"sub");
                list = body.into();
                server.say_frame(b"", b"SUCCESS");
            }
            server.hear();
        },
        |path| {
            let options = Options::new("old").socket(path).answer_timeout(PATIENCE);
            let mut subject = kind.connect(&options.reconnect(false));
            let to = Subscription::from;
            for (outcome, name) in [
                (subject.add("/*"), "patterns"),
                (subject.add("/_bus"), "presence"),
                (subject.add(to("/a").group("g")), "groups"),
                (subject.add(to("/a").with_last_values()), "last-values"),
                (gather!(subject, last_values(["/"])).map(drop::<Vec<_>>), "last-values"),
                (either!(subject, drop_last_values(["/"])).map(drop), "last-values"),
                (either!(subject, wait_for_responder("/a", PATIENCE)), "wait"),
            ] {
                assert_fails!(outcome, error @ Error::NotGranted(_) if error.to_string().contains(name));
            }
            subject.add(to("/a").passive()).unwrap();
        },
    );
}
