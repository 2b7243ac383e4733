//! Packets that the original programs exchanged for
//! `fims_send -m set -u /site/soc -r /me -n ops '{"hello":"world"}'`, to which `fims_echo` replied.

use fims_wire::subscription::{self, Subscription};
use fims_wire::{BROKER_NAME, Dialect, Frame, Greeting, LAYOUT_VERSION, MESSAGE_BYTES_MAX};

fn assert_both_ways(recorded: &str, frame: Frame<'_>) {
    let recorded = hex::decode(recorded).unwrap();
    assert_eq!(Dialect::detect(&recorded), Some(Dialect::Long));
    assert_eq!(Frame::parse(&recorded, Dialect::Long), Ok(frame));
    let mut encoded = Vec::new();
    frame.append_to(&mut encoded, Dialect::Long).unwrap();
    assert_eq!(encoded, recorded);
}

#[test]
fn greeting() {
    let recorded = hex::decode("01000000801a0e00").unwrap();
    let greeting =
        Greeting { layout_version: LAYOUT_VERSION, max_message_size: MESSAGE_BYTES_MAX as u32 };
    assert_eq!(Greeting::parse(&recorded), Some(greeting));
    assert_eq!(greeting.to_bytes()[..], recorded);
}

#[test]
fn subscription_and_its_answer() {
    let body = &subscription::encode(&[Subscription::to("/me")]).unwrap();
    assert_both_ways(
        "03000009000000000600000073756266696d735f73656e640100032f6d65",
        Frame { method: b"sub", process_name: b"fims_send", body, ..Frame::default() },
    );
    assert_both_ways(
        "0000000b000000000700000066696d735f73657276657253554343455353",
        Frame { process_name: BROKER_NAME, body: subscription::ACCEPTED, ..Frame::default() },
    );
}

#[test]
fn request_and_its_reply() {
    let from_ops = Frame { method: b"set", username: b"ops", ..Frame::default() };
    assert_both_ways(
        "0309030903000000110000007365742f736974652f736f632f6d6566696d735f73656e646f70737b2268656c6c6f223a22776f726c64227d",
        Frame {
            uri: b"/site/soc",
            replyto: b"/me",
            process_name: b"fims_send",
            body: br#"{"hello":"world"}"#,
            ..from_ops
        },
    );
    assert_both_ways(
        "0303000903000000020000007365742f6d6566696d735f6563686f6f70733837",
        Frame { uri: b"/me", process_name: b"fims_echo", body: b"87", ..from_ops },
    );
}
