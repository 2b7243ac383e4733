//! Every interleaving of a writer and a reader, under loom. A lost wake-up shows as a deadlock.

use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread;

use crate::cursor::{Bound, Cursor, FRAMES_MAX};
use crate::memory::Ring;
use crate::{Bell, Cut, Reader, Refusal, Room, Sleep, Writer};

/// A bell stays in it until it is heard.
#[derive(Default)]
struct Socket(Mutex<bool>, Condvar);

impl Socket {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn wait(&self) {
        let mut is_rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *is_rung) {
            is_rung = self.1.wait(is_rung).unwrap();
        }
    }
}

fn ends() -> (Writer, Reader) {
    let ring = Ring::new();
    (Writer::new(ring.clone(), Bound::Bytes), Reader::new(ring))
}

/// Writes a frame with a body of one byte.
fn write(writer: &mut Writer, body: u8) -> Result<Bell, Refusal> {
    writer.push(&[&[0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, body][..]], 1)?;
    writer.publish()
}

/// Gives the next body.
fn read(reader: &mut Reader) -> Option<(u8, Bell)> {
    let mut buffer = [0; 13];
    let packet = reader.peek(&mut buffer, Cut::Never).unwrap();
    (packet.bytes > 0).then(|| (buffer[12], reader.consume(packet).unwrap()))
}

fn read_all(reader: &mut Reader) -> Vec<u8> {
    std::iter::from_fn(|| read(reader)).map(|(body, _)| body).collect()
}

#[test]
fn a_sleeping_reader_is_always_woken_and_reads_all_in_order() {
    loom::model(|| {
        let ((mut writer, mut reader), bell) = (ends(), Arc::new(Socket::default()));
        let rung = bell.clone();
        thread::spawn(move || {
            (0..3)
                .filter(|&body| write(&mut writer, body) == Ok(Bell::Due))
                .for_each(|_| rung.ring())
        });
        let mut next = 0;
        while next < 3 {
            match read(&mut reader) {
                Some((body, _)) => assert_eq!(body, std::mem::replace(&mut next, body + 1)),
                None if reader.sleep() != Sleep::Refused => bell.wait(),
                None => {}
            }
        }
    });
}

#[test]
fn a_writer_that_awaits_room_is_always_woken() {
    loom::model(|| {
        let (ring, bell) = (Ring::new(), Arc::new(Socket::default()));
        let (mut writer, mut reader) =
            (Writer::new(ring.clone(), Bound::BytesAndFrames), Reader::new(ring.clone()));
        (0..2).for_each(|body| assert!(write(&mut writer, body).is_ok()));
        // By their count, there is room once these two are read.
        let tail = Cursor { bytes: 26, frames: FRAMES_MAX as u16 / 2 + 2 };
        ring.tail().store(tail.to_word(), std::sync::atomic::Ordering::Relaxed);
        writer.resume();
        reader.resume();
        let rung = bell.clone();
        thread::spawn(move || {
            (0..2).filter(|_| read(&mut reader).unwrap().1 == Bell::Due).for_each(|_| rung.ring())
        });
        while writer.want_room() == Room::Awaited {
            bell.wait();
        }
    });
}

#[test]
fn a_write_that_races_with_closing_is_either_refused_or_read() {
    loom::model(|| {
        let (mut writer, mut reader) = ends();
        let writing = thread::spawn(move || {
            (0..2).filter(|&body| write(&mut writer, body).is_ok()).collect::<Vec<_>>()
        });
        reader.close();
        assert_eq!(read_all(&mut reader), writing.join().unwrap());
    });
}

#[test]
fn no_frame_is_published_that_was_copied_in_before_a_release_had_ended() {
    loom::model(|| {
        let ring = Ring::new();
        let (mut writer, reader) =
            (Writer::new(ring.clone(), Bound::Bytes), Reader::new(ring.clone()));
        let releasing = thread::spawn(move || reader.release_pages());
        let mut releases_before = ring.releases();
        while write(&mut writer, 1) == Err(Refusal::Released) {
            while !writer.acknowledge_release() {
                thread::yield_now();
            }
            releases_before = ring.releases();
        }
        releasing.join().unwrap();
        assert_eq!(ring.releases(), releases_before);
    });
}
