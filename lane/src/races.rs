//! A writer and a reader in two threads, which `scripts/test-races` runs under ThreadSanitizer. They
//! share one mapping, since it cannot tell that two mappings are the same memory.

use std::thread;

use fims_wire::{Dialect, Frame, MESSAGE_BYTES_MAX};

use crate::{Cut, Reader, Refusal, Writer, memory};

#[test]
fn frames_pass_between_threads_whole_and_in_order() {
    let frames = || {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..5000).map(move |number| {
            let body = vec![number as u8; rng.usize(..[40, 40, 2000, 30_000][number / 250 % 4])];
            let (frame, mut bytes) = (Frame { body: &body, ..Frame::default() }, Vec::new());
            frame.append_to(&mut bytes, Dialect::Long).unwrap();
            bytes
        })
    };
    let [ring, _] = memory::map(&memory::create().unwrap()).unwrap();
    let (mut writer, mut reader) = (Writer::new(ring.clone()), Reader::new(ring));
    let writing = thread::spawn(move || {
        for frame in frames() {
            while let Err(refusal) = writer.push(&[&frame[..]], 1) {
                assert_eq!(refusal, Refusal::Full);
                let _ = writer.want_room();
                thread::yield_now();
            }
            let _ = writer.publish().unwrap();
        }
    });
    let mut buffer = vec![0; MESSAGE_BYTES_MAX];
    for frame in frames() {
        while !writing.is_finished() && reader.is_empty() {
            let _ = reader.sleep();
            thread::yield_now();
        }
        let packet = reader.peek(&mut buffer[..frame.len()], Cut::Never).unwrap();
        assert!(buffer[..packet.bytes] == frame);
        let _ = reader.consume(packet).unwrap();
    }
    writing.join().unwrap();
}
