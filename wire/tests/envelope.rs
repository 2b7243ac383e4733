//! The envelope. The tests in `bindings/browser/` share the fixtures.

use fims_wire::envelope::{self, Form, Header, Invalid, Response, Seq, Status, Trace};
use flatbuffers::FlatBufferBuilder;

fn every_part() -> Header {
    Header {
        response_requested: Some(0xf00102030405060708090a0b0c0d0e0f),
        response: Some(Response {
            key: 1 << 127 | 5, status: Status::Busy, reason: "grün".into()
        }),
        seq: Some(Seq { stream: u32::MAX, number: u64::MAX - 1, queued_ns: 3, sent_ns: 1 << 63 }),
        trace: Trace::from_b3(
            "80f198ee56343ba864fe8b2a57d3eff7-e457b5a2e4d86bd1-1-05e3ac9a4f6e3b90",
        ),
        settled: 0,
    }
}

fn written(header: &Header, text: &str) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let root = builder.create_string(text);
    let message = envelope::nest(&mut builder, root, *b"TEXT");
    envelope::finish(&mut builder, header, Some(message)).to_vec()
}

#[test]
fn each_language_wrote_its_fixture_and_both_are_read_at_any_address() {
    let fixtures = [include_str!("fixtures/rust.hex"), include_str!("fixtures/typescript.hex")];
    assert_eq!(hex::encode(written(&every_part(), "hello")), fixtures[0].trim());
    for (fixture, shift) in
        fixtures.into_iter().flat_map(|fixture| (0..8).map(move |shift| (fixture, shift)))
    {
        let memory = [vec![0; shift], hex::decode(fixture.trim()).unwrap()].concat();
        let Ok(Form::Message(header, message)) = envelope::read(&memory[shift..]) else { panic!() };
        assert_eq!((header, envelope::identifier(message)), (every_part(), Some(*b"TEXT")));
        assert_eq!(flatbuffers::root::<&str>(message), Ok("hello"));
    }
}

#[test]
fn every_part_is_optional_and_so_is_the_message() {
    let mut builder = FlatBufferBuilder::new();
    let buffer = envelope::finish(&mut builder, &Header::default(), None);
    assert_eq!(envelope::read(buffer), Ok(Form::Message(Header::default(), &[])));
}

#[test]
fn the_message_is_aligned_within_the_envelope_and_can_stand_alone() {
    for length in 0..40 {
        let mut builder = FlatBufferBuilder::new();
        builder.create_string(&"x".repeat(length));
        let root = builder.create_vector(&[1.5f64, 2.5]);
        let message = envelope::nest(&mut builder, root, *b"NUMS");
        let buffer = envelope::finish(&mut builder, &every_part(), Some(message));
        let Ok(Form::Message(_, message)) = envelope::read(buffer) else { panic!() };
        assert!((message.as_ptr().addr() - buffer.as_ptr().addr()).is_multiple_of(8));
        let alone = message.to_vec();
        assert_eq!(flatbuffers::root::<flatbuffers::Vector<'_, f64>>(&alone).unwrap().get(1), 2.5);
    }
}

#[test]
fn another_identifier_makes_it_raw() {
    assert_eq!(envelope::read(b"\xff\xff\xff\xffMINE"), Ok(Form::Raw(*b"MINE")));
    assert_eq!(envelope::read(b"\0\0\0\0MIN"), Err(Invalid::NoIdentifier));
}

#[test]
fn damage_is_an_error_or_stays_within_the_buffer() {
    let sound = written(&every_part(), "hello");
    assert!((0..sound.len()).all(|bytes| envelope::read(&sound[..bytes]).is_err()));
    let mut refused = 0;
    for (place, value) in
        (0..sound.len()).flat_map(|place| (0..=255).map(move |value| (place, value)))
    {
        let mut damaged = sound.clone();
        damaged[place] = value;
        match envelope::read(&damaged) {
            Ok(Form::Message(_, [first, ..])) => {
                assert!(damaged.as_ptr_range().contains(&std::ptr::from_ref(first)))
            }
            outcome => refused += usize::from(outcome.is_err()),
        }
    }
    assert!(refused > 1000);
}

#[test]
fn traces_convert_to_and_from_both_notations() {
    for line in include_str!("fixtures/traces.txt").lines().skip(1) {
        let [notation, text, meaning] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let trace =
            if notation == "b3" { Trace::from_b3(text) } else { Trace::from_traceparent(text) };
        assert_eq!(trace.map_or("-".into(), |trace| trace.to_b3()), meaning, "{line}");
        let Some(trace) = trace else { continue };
        assert_eq!(
            Trace::from_traceparent(&trace.to_traceparent()),
            Some(Trace { parent_id: None, ..trace })
        );
        let headers: Vec<_> = trace.to_b3_headers().collect();
        let header = |name: &str| {
            headers.iter().find(|(other, _)| *other == name).map(|(_, value)| &**value)
        };
        assert_eq!(Trace::from_b3_headers(header), Some(trace));
    }
}
