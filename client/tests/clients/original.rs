//! The client against a scripted server that acts as the original does, or worse.

use std::time::Duration;

use fims_client::{Error, Features, Message, Options};
use fims_testkit::Script;
use fims_wire::{Dialect, Frame};

use crate::PATIENCE;
use crate::subject::{Kind, assert_fails, either};

on_each_client!(
    without_the_extension_a_batch_is_a_frame_a_packet,
    a_frame_cut_short_costs_only_itself,
    a_late_answer_is_not_taken_for_the_next,
    a_failed_handshake_says_why,
    a_message_ahead_of_the_restored_subscriptions_answer_is_kept,
    the_recorded_keyed_exchanges_are_reproduced,
);

fn play(server: impl FnOnce(&dyn Fn() -> Script) + Send, client: impl FnOnce(Options)) {
    let options = Options::new("fims_send").answer_timeout(PATIENCE);
    Script::play(server, |path| client(options.socket(path)));
}

fn greeted(accept: &dyn Fn() -> Script) -> Script {
    let server = accept();
    server.shake_hands("fims_send");
    server
}

fn without_the_extension_a_batch_is_a_frame_a_packet(kind: Kind) {
    play(
        |accept| {
            let server = greeted(accept);
            for body in [b"1", b"2"] {
                assert_eq!(Frame::parse(&server.hear(), Dialect::Long).unwrap().body, body);
            }
            server.hear();
        },
        |options| {
            let subject = kind.connect(&options.features(Features::all()).reconnect(false));
            subject
                .send_batch(&["1", "2"].map(|body| Message::new("pub", "/a").body(body)))
                .unwrap();
            assert_fails!(either!(subject, flush()), Error::NotGranted(_));
        },
    );
}

fn a_frame_cut_short_costs_only_itself(kind: Kind) {
    play(
        |accept| {
            let server = greeted(accept);
            server.accept_subscription();
            server.say(b"\x03\x02\0\x01\0\0\0\0\x09\0\0\0pub/apcut");
            server.say_frame(b"sub+gap", b"many");
            server.say_frame(b"", b"an answer to nothing");
            server.say_frame(b"pub", b"whole");
        },
        |options| {
            let mut subject = kind.listener(&options.reconnect(false), "/a");
            assert_fails!(subject.receive(), Error::Malformed(_));
            assert_fails!(subject.receive(), Error::BadAnswer);
            assert_eq!(subject.text(), "whole");
        },
    );
}

fn a_late_answer_is_not_taken_for_the_next(kind: Kind) {
    play(
        |accept| {
            let server = greeted(accept);
            server.hear();
            assert!(server.hear().ends_with(b"given up"));
            server.say_frame(b"", b"SUCCESS");
            while !server.hear().ends_with(b"second") {
                server.say_frame(b"", b"SUCCESS");
            }
            server.say_frame(b"", b"Invalid Uri: second");
        },
        |options| {
            let mut subject = kind.connect(&options.reconnect(false));
            assert_fails!(subject.get("/a", Duration::from_millis(5)), Error::TimedOut);
            subject.publish("/a", "given up").unwrap();
            assert_fails!(subject.add("second"), Error::Refused(_));
        },
    );
}

fn a_failed_handshake_says_why(kind: Kind) {
    type Server = fn(Script);
    let cases: [(Server, &str, Duration); 3] = [
        (
            |server| server.say(b"\x02\0\0\0\x80\x1a\x0e\0"),
            "does not speak fims layout 1",
            PATIENCE,
        ),
        (drop, "connection limit", PATIENCE),
        (|server| drop(server.hear()), "sent no greeting", Duration::from_millis(20)),
    ];
    for (server, why, timeout) in cases {
        play(
            |accept| server(accept()),
            |options| {
                let error =
                    kind.try_connect(&options.answer_timeout(timeout)).err().unwrap().to_string();
                assert!(error.contains("fims.socket") && error.contains(why), "{error}");
            },
        );
    }
}

fn a_message_ahead_of_the_restored_subscriptions_answer_is_kept(kind: Kind) {
    play(
        |accept| {
            greeted(accept).accept_subscription();
            let server = greeted(accept);
            assert!(server.hear().ends_with(b"\x01\0\x02/a"));
            server.say_frame(b"pub", b"early");
            server.say_frame(b"", b"SUCCESS");
        },
        |options| {
            let mut subject = kind.listener(&options, "/a");
            assert_fails!(subject.receive(), Error::Disconnected);
            assert_fails!(subject.receive(), Error::Reconnected);
            assert_eq!(subject.text(), "early");
        },
    );
}

/// What the original programs exchanged for `fims_send -m set -u /site/soc -r /me -n ops
/// '{"hello":"world"}'`: the key file, the subscription, its answer, the request and the reply.
const RECORDED: [[&str; 5]; 2] = [
    [
        "example-key-for-tests-0123456789-ignored-tail\n",
        "0300000900ffffff1000000073756266696d735f73656e64e081eb38de07fdca06cbdc6e7b30c6b4",
        "0000000b00ffffff1000000066696d735f736572766572c8ff5f526c48cb21e878cf51d6f6d6ea",
        "0309030903ffffff200000007365742f736974652f736f632f6d6566696d735f73656e646f7073361e6823dd57b03dd6bd39197f036896e3f6fd48ad27621d216d0e1c2798a732",
        "0303000903ffffff100000007365742f6d6566696d735f6563686f6f707323b31a2f558bb5440f9993784fabff73",
    ],
    [
        "short-key\n",
        "0300000900ffffff1000000073756266696d735f73656e64097f820c759ff02e155df1275625552e",
        "0000000b00ffffff1000000066696d735f73657276657240e91646d7a905ed4d72e3695686e30b",
        "0309030903ffffff200000007365742f736974652f736f632f6d6566696d735f73656e646f7073d634f26aad8be56c1095cf89e7fcd03c564956da6d51fcf6c09ca5488d21a02b",
        "0303000903ffffff100000007365742f6d6566696d735f6563686f6f707387d75689404d54ab843acede97362b14",
    ],
];

fn the_recorded_keyed_exchanges_are_reproduced(kind: Kind) {
    for [key, packets @ ..] in RECORDED {
        let key_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&key_file, key).unwrap();
        play(
            |accept| {
                let server = greeted(accept);
                for exchange in packets.map(|packet| hex::decode(packet).unwrap()).chunks(2) {
                    let mut heard = server.hear();
                    heard[5..8].fill(0xff);
                    assert_eq!(heard, exchange[0]);
                    server.say(&exchange[1]);
                }
            },
            |options| {
                let options = options.legacy_key_file(key_file.path()).reconnect(false);
                let mut subject = kind.listener(&options, "/me");
                let request = Message::new("set", "/site/soc").replyto("/me").username("ops");
                either!(subject, send(&request.body(r#"{"hello":"world"}"#))).unwrap();
                assert_eq!(subject.text(), "87");
            },
        );
    }
}
