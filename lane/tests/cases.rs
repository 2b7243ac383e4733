//! The cases for a client's end that the Go package runs too. Their file says what each step means.

use std::fs::File;
use std::os::unix::fs::FileExt;

use fims_lane::{Bell, Cut, End, Refusal, Room, RoomBells, Side, Sleep};
use fims_wire::{Dialect, Frame, MESSAGE_BYTES_MAX};

const RING_BYTES: u64 = 2 << 20;
const UP_AT: u64 = 65_536;
const DOWN_AT: u64 = UP_AT + RING_BYTES;

fn in_hex(word: &str) -> u64 {
    u64::from_str_radix(word, 16).unwrap()
}

/// A `pub` with no other string, of this size in all.
fn frame(size: &str) -> Vec<u8> {
    let body: Vec<_> =
        (15..size.parse().unwrap()).map(|place: usize| (place % 251) as u8).collect();
    let mut bytes = Vec::new();
    let frame = Frame { method: b"pub", body: &body, ..Frame::default() };
    frame.append_to(&mut bytes, Dialect::Long).unwrap();
    bytes
}

/// The places in the file of a frame's part before the end of its ring, and of the rest.
fn parts<'a>(ring_at: u64, offset: &str, bytes: &'a mut [u8]) -> [(&'a mut [u8], u64); 2] {
    let offset: u64 = offset.parse().unwrap();
    let (first, rest) = bytes.split_at_mut(bytes.len().min((RING_BYTES - offset) as usize));
    [(first, ring_at + offset), (rest, ring_at)]
}

fn read_all(client: &End) -> Vec<String> {
    let (mut buffer, mut outcomes) = (vec![0; MESSAGE_BYTES_MAX], Vec::new());
    loop {
        let mut packet = match client.read(&mut buffer, Cut::AtAnswers) {
            Ok(0) => return outcomes,
            Ok(bytes) => &buffer[..bytes],
            Err(_) => return [outcomes, vec!["broken".into()]].concat(),
        };
        while let Ok((_, rest)) = Frame::split_first(packet, Dialect::Long) {
            let size = (packet.len() - rest.len()).to_string();
            assert!(packet.starts_with(&frame(&size)));
            outcomes.push(size);
            packet = rest;
        }
    }
}

fn play(case: &str) {
    let (broker, [memory, room]) = End::create().unwrap();
    let file = File::from(memory.try_clone().unwrap());
    let poke = |at, word| file.write_all_at(&in_hex(word).to_ne_bytes(), in_hex(at)).unwrap();
    let mut steps = case.lines().skip(1).map(|line| line.split(' ').collect::<Vec<_>>()).peekable();
    while let Some(step) = steps.next_if(|step| step[0] == "poke") {
        poke(step[1], step[2]);
    }
    let client = End::open(Side::Client, &memory, room).unwrap();
    for step in steps {
        let holds = match step[..] {
            ["poke", at, word] => {
                poke(at, word);
                true
            }
            ["word", at, expected] => {
                let mut word = [0; 8];
                file.read_exact_at(&mut word, in_hex(at)).unwrap();
                u64::from_ne_bytes(word) == in_hex(expected)
            }
            ["put", offset, size, ref stated @ ..] => {
                let mut bytes = frame(size);
                if let [stated] = stated {
                    bytes[8..12].copy_from_slice(&((in_hex(stated) - 15) as u32).to_le_bytes());
                }
                let parts = parts(DOWN_AT, offset, &mut bytes);
                parts.into_iter().all(|(part, at)| file.write_all_at(part, at).is_ok())
            }
            ["has", offset, size] => {
                let mut bytes = vec![0; size.parse().unwrap()];
                for (part, at) in parts(UP_AT, offset, &mut bytes) {
                    file.read_exact_at(part, at).unwrap();
                }
                bytes == frame(size)
            }
            ["read", ref outcomes @ ..] => read_all(&client) == outcomes,
            ["room", is] => (broker.take_room_bells() == RoomBells::Rung) == (is == "yes"),
            ["sleep", is] => (client.reader().sleep() != Sleep::Refused) == (is == "yes"),
            ["want", is] => (client.writer().want_room() == Room::Awaited) == (is == "yes"),
            ["send", size, outcome] => match client.send(&[&frame(size)], 1) {
                Ok(Bell::Due) => outcome == "bell",
                Ok(Bell::NotDue) => outcome == "quiet",
                Err(Refusal::Full | Refusal::Released) => outcome == "full",
                Err(Refusal::Closed) => outcome == "closed",
                Err(Refusal::Broken(_)) => outcome == "broken",
            },
            _ => step == [""],
        };
        assert!(holds, "{step:?} in the case {case}");
    }
}

#[test]
fn every_case_holds() {
    include_str!("../../wire/tests/fixtures/rings.txt").split("\ncase ").skip(1).for_each(play);
}
