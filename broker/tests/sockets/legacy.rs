//! A bus that uses the original's encryption.

use fims_wire::legacy::Key;
use tempfile::NamedTempFile;

use crate::raw::{encode, frame, list};
use crate::server::Server;

on_each_driver!(the_recorded_answers_are_reproduced_and_bodies_pass_untouched);

const KEY: &str = "example-key-for-tests-0123456789-ignored-tail\n";

fn keyed(driver: &str, key: &str) -> Server {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, key).unwrap();
    Server::with(driver, &["--legacy-key-file", file.path().to_str().unwrap()])
}

fn the_recorded_answers_are_reproduced_and_bodies_pass_untouched(driver: &str) {
    // The original `fims_send` subscribing to `/me`, the original's answer, and a reply.
    let recorded = [
        (
            KEY,
            "0300000900ffffff1000000073756266696d735f73656e64e081eb38de07fdca06cbdc6e7b30c6b4",
            "0000000b000000001000000066696d735f736572766572c8ff5f526c48cb21e878cf51d6f6d6ea",
            "0303000903ffffff100000007365742f6d6566696d735f6563686f6f707323b31a2f558bb5440f9993784fabff73",
        ),
        (
            "short-key\n",
            "0300000900ffffff1000000073756266696d735f73656e64097f820c759ff02e155df1275625552e",
            "0000000b000000001000000066696d735f73657276657240e91646d7a905ed4d72e3695686e30b",
            "0303000903ffffff100000007365742f6d6566696d735f6563686f6f707387d75689404d54ab843acede97362b14",
        ),
    ];
    for (key, subscription, answer_with_zero_padding, reply) in recorded {
        let server = keyed(driver, key);
        let mut client = server.raw();
        client.send_packet(&hex::decode(subscription).unwrap());
        assert_eq!(hex::encode(client.packet()), answer_with_zero_padding);
        server.raw().send_packet(&hex::decode(reply).unwrap());
        assert_eq!(hex::encode(client.packet()), reply);
        let log = server.log();
        assert!(log.contains("shorter than 31 bytes") == (key != KEY) && !log.contains(&key[..9]));
    }
}

#[test]
fn every_refusal_is_one_that_a_keyed_client_can_decrypt() {
    let (server, key) = (keyed("auto", KEY), Key::from_file_contents(KEY.as_bytes()));
    let mut client = server.raw();
    let sub = |body: &[u8]| encode(frame("sub", "", &key.encrypt(body)));
    let cases = [
        (sub(b""), "Subscribe did not have data."),
        (sub(b"\0"), "No uris to subscribe to."),
        (sub(&list(&["a"])), "Invalid Uri: a"),
        (sub(b"\x05"), "Malformed subscription."),
        (encode(frame("sub", "", b"no cipher")), "Malformed subscription."),
        ([&sub(b"\0")[..], b"more"].concat(), "Malformed subscription."),
    ];
    for (packet, refusal) in cases {
        client.send_packet(&packet);
        assert_eq!(key.decrypt(client.receive().body).unwrap(), refusal.as_bytes());
    }
}

#[test]
fn a_wrong_missing_or_unexpected_key_is_refused_and_logged() {
    let wrongly_keyed = Key::from_file_contents(b"wrong").encrypt(&list(&["/a"]));
    let server = keyed("auto", KEY);
    assert_ne!(server.raw().ask(&wrongly_keyed), "SUCCESS");
    assert!(server.logged("the legacy key does not decrypt").contains("\"test\" (pid"));
    assert_eq!(server.raw().ask(&list(&["/a"])), "Malformed subscription.");
    server.logged("subscribed without the legacy key");

    let server = Server::start("auto");
    assert_eq!(server.raw().ask(&wrongly_keyed), "Malformed subscription.");
    server.logged("the broker needs --legacy-key-file");
}
