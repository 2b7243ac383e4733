//! A writer and a reader in two threads, which `scripts/test-races` runs under ThreadSanitizer. They
//! share one mapping, since it cannot tell that two mappings are the same memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use fims_wire::{Dialect, Frame};

use crate::cursor::Bound;
use crate::{Cut, Reader, Writer, memory};

const FRAMES: usize = 400;

fn frame(number: usize) -> Vec<u8> {
    let (body, mut bytes) = (vec![number as u8; [1, 40, 2000, 40_000][number % 4]], Vec::new());
    Frame { body: &body, ..Frame::default() }.append_to(&mut bytes, Dialect::Long).unwrap();
    bytes
}

#[test]
fn frames_pass_between_threads_whole_and_in_order() {
    // It paces the writer, and being relaxed it leaves all ordering to the ring.
    static READ: AtomicUsize = AtomicUsize::new(0);
    let [ring, _] = memory::map(&memory::create().unwrap()).unwrap();
    let (mut writer, mut reader) = (Writer::new(ring.clone(), Bound::Bytes), Reader::new(ring));
    let writing = thread::spawn(move || {
        for number in 0..FRAMES {
            // On an empty ring it goes back to the start, and writes over what was just read.
            while number % 4 == 0 && READ.load(Relaxed) < number {
                thread::yield_now();
            }
            writer.push(&[frame(number)], 1).unwrap();
            let _ = writer.publish().unwrap();
        }
    });
    for number in 0..FRAMES {
        while !writing.is_finished() && reader.is_empty() {
            thread::yield_now();
        }
        let mut buffer = vec![0; frame(number).len()];
        let packet = reader.peek(&mut buffer, Cut::Never).unwrap();
        assert!(buffer == frame(number));
        let _ = reader.consume(packet).unwrap();
        READ.store(number + 1, Relaxed);
    }
    writing.join().unwrap();
}
