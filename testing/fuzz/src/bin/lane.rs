//! Each end of a lane, while the other writes anything anywhere. A read must give whole frames or an
//! error, and until the memory is spoilt it must give what was written.
#![no_main]

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

use fims_lane::{Cut, End, Side, Sleep};
use fims_wire::{Dialect, Frame};

/// The words of both rings, and the start and the end of each.
const PLACES: [u64; 10] = [0, 128, 256, 512, 640, 768, 65_536, 2_162_680, 2_162_688, 4_259_832];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (broker, [memory, room]) = End::create().unwrap();
    let ends = [broker, End::open(Side::Client, &memory, room).unwrap()];
    let (memory, mut is_spoilt) = (File::from(memory), false);
    let (mut owed, mut buffer) = ([VecDeque::new(), VecDeque::new()], [0; 8192]);
    for (choice, input) in fims_fuzz::packets(bytes) {
        let side = usize::from(choice & 1);
        let end = &ends[side];
        match (choice / 2 % 8, &input[..]) {
            (0, [place, shift, scribble @ ..]) => {
                let at = PLACES[usize::from(*place) % PLACES.len()] + u64::from(shift % 16);
                // It fails past the end, since the memory cannot grow.
                let _ = memory.write_at(scribble, at);
                is_spoilt = true;
            }
            (1 | 2, body) => {
                let (mut frame, mut writer) = (Vec::new(), end.writer());
                let body = &body[..body.len().min(4000)];
                Frame { method: b"pub", body, ..Frame::default() }
                    .append_to(&mut frame, Dialect::Long)
                    .unwrap();
                if writer.push(&[&frame[..]], 1).and_then(|()| writer.publish()).is_ok() {
                    owed[1 - side].extend(frame);
                }
            }
            (3 | 4, _) => {
                let cut = [Cut::Never, Cut::AtAnswers][usize::from(choice / 16 % 2)];
                let read = end.read(&mut buffer, cut);
                let mut packet = &buffer[..read.unwrap_or(0)];
                if !is_spoilt {
                    assert!(read.is_ok() && packet.is_empty() == owed[side].is_empty());
                    assert!(owed[side].drain(..packet.len()).eq(packet.iter().copied()));
                }
                while !packet.is_empty() {
                    (_, packet) = Frame::split_first(packet, Dialect::Long).unwrap();
                }
            }
            (5, _) => {
                let reader = end.reader();
                assert_eq!(
                    reader.sleep() != Sleep::Refused,
                    reader.is_empty(),
                    "the reader would spin"
                );
            }
            (7, [_, ..]) if is_spoilt => {
                let mut buffer = vec![0; 100_000];
                if let Some(bytes) = end.peek_head(&mut buffer) {
                    let body_bytes =
                        Frame::parse(&buffer[..bytes], Dialect::Long).unwrap().body.len();
                    let _ = end.forward(&buffer[..bytes - body_bytes], end);
                }
            }
            (6, []) => end.reader().close(),
            (6, _) => {
                is_spoilt = true;
                end.resume();
            }
            _ => {
                let mut writer = end.writer();
                assert!(writer.unread_bytes() <= 4 << 20);
                writer.want_room();
            }
        }
    }
});
