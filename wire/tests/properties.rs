//! What is true of any frame, list or URI.

use fims_wire::extension::Features;
use fims_wire::subscription::{self, EncodeError, Refusal, Subscription, extended};
use fims_wire::{Dialect, Frame, Greeting, Malformed, uri};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn fields() -> impl Strategy<Value = [Vec<u8>; 6]> {
    let text = || prop_oneof![vec(any::<u8>(), 0..12), vec(any::<u8>(), 250..=255)];
    (text(), text(), text(), text(), text(), vec(any::<u8>(), 0..700)).prop_map(Into::into)
}

fn dialects() -> impl Strategy<Value = Dialect> {
    prop_oneof![Just(Dialect::Long), Just(Dialect::Short)]
}

fn frame([method, uri, replyto, process_name, username, body]: &[Vec<u8>; 6]) -> Frame<'_> {
    Frame { method, uri, replyto, process_name, username, body }
}

fn encode(frame: Frame<'_>, dialect: Dialect) -> Vec<u8> {
    let mut packet = Vec::new();
    frame.append_to(&mut packet, dialect).unwrap();
    packet
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_survive_encoding(fields in fields(), dialect in dialects()) {
        let mut sent = frame(&fields);
        let packet = encode(sent, dialect);
        prop_assert_eq!(packet.len(), sent.encoded_len(dialect));
        if dialect == Dialect::Short {
            sent.username = b"";
        }
        prop_assert_eq!(Frame::parse(&packet, dialect), Ok(sent));
    }

    #[test]
    fn padding_is_ignored(fields in fields(), padding: [u8; 3]) {
        let mut packet = encode(frame(&fields), Dialect::Long);
        packet[5..8].copy_from_slice(&padding);
        prop_assert_eq!(Dialect::detect(&packet), Some(Dialect::Long));
        prop_assert_eq!(Frame::parse(&packet, Dialect::Long), Ok(frame(&fields)));
    }

    #[test]
    fn lengths_must_add_up(fields in fields(), dialect in dialects(), cut: prop::sample::Index) {
        let mut packet = encode(frame(&fields), dialect);
        prop_assert_eq!(Frame::parse(&packet[..cut.index(packet.len())], dialect), Err(Malformed::CutShort));
        packet.push(0);
        prop_assert_eq!(Frame::parse(&packet, dialect), Err(Malformed::TrailingBytes));
    }

    #[test]
    fn batches_split_into_their_frames(batch in vec(fields(), 1..6)) {
        let packet: Vec<u8> = batch.iter().flat_map(|fields| encode(frame(fields), Dialect::Long)).collect();
        let mut rest = &packet[..];
        for fields in &batch {
            let (first, after) = Frame::split_first(rest, Dialect::Long).unwrap();
            prop_assert_eq!(first, frame(fields));
            rest = after;
        }
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn any_string_over_255_bytes_is_refused(mut fields in fields(), which in 0..5usize) {
        fields[which] = vec![b'x'; 256];
        let mut packet = Vec::new();
        let error = frame(&fields).append_to(&mut packet, Dialect::Long).unwrap_err();
        prop_assert_eq!(error.field, ["method", "uri", "replyto", "process name", "username"][which]);
        prop_assert!(packet.is_empty());
    }

    #[test]
    fn greetings_survive_encoding(layout_version: u16, max_message_size: u32) {
        let greeting = Greeting { layout_version, max_message_size };
        prop_assert_eq!(Greeting::parse(&greeting.to_bytes()), Some(greeting));
        prop_assert_eq!(Greeting::parse(&greeting.to_bytes()[1..]), None);
    }

    #[test]
    fn lists_survive_encoding_and_a_cut_one_is_malformed(
        entries in vec(("/[a-zA-Z0-9./_-]{0,40}", any::<bool>()), 1..40),
        after in vec(any::<u8>(), 0..8),
        cut: prop::sample::Index,
    ) {
        let list: Vec<_> =
            entries.iter().map(|(uri, pub_only)| Subscription { pub_only: *pub_only, ..Subscription::to(uri) }).collect();
        let mut body = subscription::encode(&list).unwrap();
        prop_assert_eq!(subscription::parse(&body[..1 + cut.index(body.len() - 1)]).err(), Some(Refusal::Malformed));
        body.extend(after);
        prop_assert_eq!(subscription::parse(&body).unwrap().collect::<Vec<_>>(), list);
    }

    #[test]
    fn an_extended_list_survives_encoding_and_no_part_of_it_passes(
        entries in vec(("(/([a-c_]{1,3}|[*])){1,8}", "[a-z]{1,64}", 0..12u8), 1..6),
        cut: prop::sample::Index,
    ) {
        let list: Vec<_> = entries.iter().map(|(uri, group, options)| {
            let plain = Subscription { pub_only: options % 2 == 0, ..Subscription::to(uri) };
            let mut entry = [plain, plain.passive(), plain.group(group)][usize::from(options / 4)];
            entry.wants_last_values = options % 4 < 2;
            entry
        }).collect();
        let body = extended::encode(&list).unwrap();
        prop_assert_eq!(extended::parse(&body), Ok(list));
        prop_assert_eq!(extended::parse(&body[..cut.index(body.len())]), Err(Refusal::Malformed));
        prop_assert_eq!(subscription::parse(&body).err(), Some(Refusal::NoUris));
    }

    #[test]
    fn a_prefix_covers_by_whole_segments(prefix in vec("[ab]{1,2}", 0..3), path in vec("[ab]{1,2}", 0..4), slashes in "/{1,3}") {
        let covered = uri::covers(format!("/{}", prefix.join("/")).as_bytes(), (path.join(&slashes) + &slashes).as_bytes());
        prop_assert_eq!(covered, path.starts_with(&prefix));
    }

    #[test]
    fn feature_lists_survive_encoding_among_unknown_names(bits: u32) {
        let features = Features::from_bits_truncate(bits);
        let list = format!("batches,,{},later", features.to_list());
        prop_assert_eq!(Features::from_list(list.as_bytes()), features);
    }
}

#[test]
fn each_refusal_has_its_exact_text() {
    let answer = |body: &[u8]| subscription::parse(body).err().unwrap().to_answer();
    assert_eq!(answer(b""), b"Subscribe did not have data.");
    assert_eq!(answer(b"\0"), b"No uris to subscribe to.");
    assert_eq!(answer(b"\x01\0\x01b"), b"Invalid Uri: b");
    assert_eq!(answer(b"\x01\0\0"), b"Invalid Uri: ");
    assert_eq!(answer(b"\x02\0\x02\0\x04/b/c@d"), b"Invalid Uri: /c@d");
    assert_eq!(answer(b"\x02\0\x02"), b"Malformed subscription.");
}

#[test]
fn a_list_takes_255_entries() {
    assert!(subscription::encode(&[Subscription::to("/a"); 255]).is_ok());
    assert_eq!(
        subscription::encode(&[Subscription::to("/a"); 256]),
        Err(EncodeError::TooMany(256))
    );
}

#[test]
fn the_short_header_is_detected() {
    let packet = b"\x03\x02\0\x01\x01\0\0\0set/ap1";
    assert_eq!(Dialect::detect(packet), Some(Dialect::Short));
    assert_eq!(Dialect::detect(&packet[1..]), None);
}
