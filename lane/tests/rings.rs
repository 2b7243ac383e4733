//! Both ends of a real lane, in one thread.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use fims_lane::{
    Bell, Broken, Cut, End, FRAMES_MAX, LARGE_FRAME_BYTES, Refusal, Room, RoomBells, Side, Sleep,
};
use fims_wire::{Dialect, Frame, MESSAGE_BYTES_MAX};

/// Of the up ring, as `docs/lane.md` has them.
const TAIL_AT: u64 = 0;
const HEAD_AT: u64 = 128;
const BYTES_AT: u64 = 65_536;

struct Lane {
    broker: End,
    client: End,
    file: File,
    buffer: Vec<u8>,
}

impl Lane {
    fn new() -> Self {
        let (broker, [file, room]) = End::create().unwrap();
        let client = End::open(Side::Client, &file, room).unwrap();
        Self { broker, client, file: file.into(), buffer: vec![0; MESSAGE_BYTES_MAX] }
    }

    fn write(&self, frame: &[u8]) -> Result<Bell, Refusal> {
        self.client.send(&frame.chunks(100_000).collect::<Vec<_>>(), 1)
    }

    fn read(&mut self, cut: Cut) -> Result<&[u8], Broken> {
        self.broker.read(&mut self.buffer, cut).map(|bytes| &self.buffer[..bytes])
    }

    fn resident_bytes(&self) -> u64 {
        self.file.metadata().unwrap().blocks() * 512
    }
}

fn frame(method: &str, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let frame = Frame { method: method.as_bytes(), body, ..Frame::default() };
    frame.append_to(&mut bytes, Dialect::Long).unwrap();
    bytes
}

#[test]
fn frames_of_every_size_come_whole_and_in_order_through_wraps_and_rewinds() {
    let (mut rng, mut lane) = (fastrand::Rng::with_seed(1), Lane::new());
    let mut bodies = vec![0; MESSAGE_BYTES_MAX];
    rng.fill(&mut bodies);
    let (mut owed, mut is_asleep) = (VecDeque::new(), true);
    for step in 0..40_000 {
        if rng.u8(..10) < [2, 8][step / 500 % 2] {
            let most = [[0, 200, 200, 20_000][rng.usize(..4)], MESSAGE_BYTES_MAX - 15];
            let body = &bodies[bodies.len() - rng.usize(..=most[usize::from(step % 97 == 0)])..];
            match lane.write(&frame("pub", body)) {
                Ok(bell) => assert_eq!(bell == Bell::Due, std::mem::take(&mut is_asleep)),
                Err(refusal) => {
                    assert_eq!(
                        (refusal, lane.client.writer().want_room()),
                        (Refusal::Full, Room::Awaited)
                    );
                    continue;
                }
            }
            owed.push_back(body);
            continue;
        }
        let mut packet = lane.read(Cut::Never).unwrap();
        assert_eq!(packet.is_empty(), owed.is_empty());
        while !packet.is_empty() {
            let frame;
            (frame, packet) = Frame::split_first(packet, Dialect::Long).unwrap();
            assert!(frame.body == owed.pop_front().unwrap());
        }
        is_asleep = lane.broker.reader().sleep() != Sleep::Refused;
        assert_eq!(is_asleep, owed.is_empty());
    }
}

#[test]
fn a_down_ring_holds_only_so_many_small_frames_and_rings_when_half_are_read() {
    let (mut lane, small) = (Lane::new(), frame("set", b"1"));
    assert_eq!((0..).take_while(|_| lane.broker.send(&[&small], 1).is_ok()).count(), FRAMES_MAX);
    assert_eq!(lane.broker.writer().want_room(), Room::Awaited);
    for _ in 0..FRAMES_MAX / 2 {
        assert_eq!(lane.broker.take_room_bells(), RoomBells::None);
        lane.client.read(&mut lane.buffer[..small.len()], Cut::Never).unwrap();
    }
    assert_eq!(lane.broker.take_room_bells(), RoomBells::Rung);
    drop(lane.client);
    assert_eq!(lane.broker.take_room_bells(), RoomBells::HungUp);
}

#[test]
fn an_up_ring_is_bound_by_its_bytes_and_its_writer_counts_what_is_not_taken() {
    let (mut lane, small) = (Lane::new(), frame("set", b"1"));
    lane.write(&frame("sub+", b"")).unwrap();
    let messages = (0..).take_while(|_| lane.write(&small).is_ok()).count();
    assert_eq!(messages, (2 << 20) / small.len() - 1);
    assert_eq!(lane.client.writer().untaken_messages(), messages);
    assert_eq!(lane.client.writer().want_room(), Room::Awaited);
    while !lane.read(Cut::Never).unwrap().is_empty() {}
    assert_eq!(lane.client.take_room_bells(), RoomBells::Rung);
    assert_eq!(lane.client.writer().untaken_messages(), 0);
}

#[test]
fn the_pages_of_empty_rings_are_given_back_even_under_a_frame_that_is_being_written() {
    let (mut lane, large) = (Lane::new(), frame("pub", &[7; 500_000]));
    lane.write(&large).and(lane.broker.send(&[&large], 1)).unwrap();
    let release = |lane: &Lane| {
        lane.broker.reader().release_pages();
        lane.broker.writer().release_pages();
        lane.resident_bytes()
    };
    assert!(release(&lane) > 1_000_000);
    assert!(lane.read(Cut::Never).unwrap() == large);
    assert_eq!(lane.client.read(&mut lane.buffer, Cut::Never), Ok(large.len()));
    lane.client.writer().push(&[&large[..]], 1).unwrap();
    assert!(release(&lane) <= 3 * 65_536);
    assert_eq!(lane.client.writer().publish(), Err(Refusal::Released));
    lane.write(&large).unwrap();
    assert!(lane.read(Cut::Never).unwrap() == large);
}

#[test]
fn the_brokers_own_frames_have_packets_to_themselves() {
    let mut lane = Lane::new();
    let packets = [&["pub", "set"][..], &[""], &["sub+gap"], &["su", "pub"], &["sub+flush"]];
    packets.concat().iter().for_each(|method| assert!(lane.write(&frame(method, b"b")).is_ok()));
    for methods in packets {
        let frames: Vec<_> = methods.iter().flat_map(|method| frame(method, b"b")).collect();
        assert_eq!(lane.read(Cut::AtAnswers).unwrap(), frames);
    }
}

#[test]
fn a_light_load_keeps_few_pages_also_after_a_burst() {
    let mut lane = Lane::new();
    let light_load = |lane: &mut Lane| {
        for _ in 0..1100 {
            lane.write(&frame("pub", &[0; 1000])).unwrap();
            lane.read(Cut::Never).unwrap();
            assert_eq!(lane.broker.reader().sleep(), Sleep::Begun);
        }
        lane.resident_bytes()
    };
    let page = rustix::param::page_size() as u64;
    assert_eq!(light_load(&mut lane), 2 * page);
    while lane.write(&frame("pub", &[0; 10_000])).is_ok() {}
    while !lane.read(Cut::Never).unwrap().is_empty() {}
    assert!(lane.resident_bytes() > 2_000_000);
    assert_eq!(light_load(&mut lane), 65_536 + page);
}

#[test]
fn what_the_other_side_spoils_is_an_error() {
    let spoilt = |at: u64, bytes: &[u8]| {
        let mut lane = Lane::new();
        lane.write(&frame("pub", b"first")).unwrap();
        lane.read(Cut::Never).unwrap();
        lane.write(&frame("pub", b"second")).unwrap();
        lane.file.write_all_at(bytes, at).unwrap();
        lane
    };
    for word in [0, 1 << 30, u64::MAX] {
        assert_eq!(spoilt(TAIL_AT, &word.to_ne_bytes()).read(Cut::Never), Err(Broken::Cursor));
        assert_eq!(spoilt(HEAD_AT, &word.to_ne_bytes()).read(Cut::Never), Err(Broken::Cursor));
    }
    assert_eq!(spoilt(BYTES_AT + 20, &[255; 12]).read(Cut::Never), Err(Broken::Frame));
    assert_eq!(spoilt(TAIL_AT, &[7]).write(&frame("pub", b"")), Err(Broken::Cursor.into()));
    let lane = spoilt(BYTES_AT, &[]);
    assert_eq!(lane.broker.read(&mut [0; 20], Cut::Never), Err(Broken::Frame));
    assert!(lane.file.set_len(0).is_err());
}

#[test]
fn memory_that_could_shrink_is_refused() {
    let (_, [sealed, room]) = End::create().unwrap();
    let file = File::from(rustix::fs::memfd_create("x", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.set_len(File::from(sealed).metadata().unwrap().len()).unwrap();
    assert!(End::open(Side::Client, &file.into(), room).is_err());
}

#[test]
fn packets_on_the_socket_are_counted_until_they_are_routed() {
    let Lane { broker, client, .. } = Lane::new();
    broker.note_socket_packet_routed();
    for _ in 0..2 {
        client.note_socket_packet();
    }
    for _ in 0..2 {
        assert!(client.has_socket_packets());
        broker.note_socket_packet_routed();
    }
    assert!(!client.has_socket_packets());
}

#[test]
fn large_frames_are_built_forwarded_and_lent_through_wraps_and_rewinds() {
    let (mut rng, mut from, mut to) = (fastrand::Rng::with_seed(2), Lane::new(), Lane::new());
    let mut bodies = vec![0; 300_000];
    rng.fill(&mut bodies);
    let (head, mut owed) = (frame("pub", b""), VecDeque::new());
    let (mut forwarded, mut lent, mut copied) = (0, 0, 0);
    for _ in 0..6000 {
        match rng.u8(..10) {
            0..4 => {
                let body = &bodies[rng.usize(..bodies.len() - LARGE_FRAME_BYTES)..];
                let build = |place: &mut [u8]| {
                    place[..body.len()].copy_from_slice(body);
                    body.len()
                };
                let room = body.len() + rng.usize(..1000);
                match from.client.send_built([&head, &[], &[], &[], &[], &[]], (room, build)) {
                    Ok(_) => owed.push_back(body),
                    Err(refusal) => assert_eq!(refusal, Refusal::Full),
                }
            }
            4..7 if from.broker.peek_head(&mut from.buffer).is_some() => {
                let done = from.broker.forward(&from.buffer[..head.len()], &to.broker);
                forwarded += done.map_or(0, |(_, taken)| taken.map(|()| 1).unwrap());
            }
            _ => match to.client.lend(&mut to.buffer) {
                Some(frame) => {
                    assert!(frame.body() == owed.pop_front().unwrap());
                    lent += frame.take().map(|()| 1).unwrap();
                }
                None if lent + copied < forwarded => {
                    let wanted = frame("pub", owed.pop_front().unwrap());
                    let place = &mut to.buffer[..wanted.len()];
                    assert!(to.client.read(place, Cut::Never).is_ok() && *place == wanted);
                    copied += 1;
                }
                None => {}
            },
        }
    }
    assert!(lent > 500 && copied > 10, "{lent} {copied}");
}

#[test]
fn a_forwarded_frame_has_the_head_that_was_checked_whatever_its_sender_writes_meanwhile() {
    let sound = frame("pub", &[7; LARGE_FRAME_BYTES]);
    for (at, bytes, is_written, is_sound) in [
        (BYTES_AT, &[255; 15][..], true, true),
        (TAIL_AT, &[0; 8], false, true),
        (HEAD_AT, &[255; 8], true, false),
    ] {
        let (mut from, mut to) = (Lane::new(), Lane::new());
        from.write(&sound).unwrap();
        assert_eq!(from.broker.peek_head(&mut from.buffer[..sound.len() - 1]), None);
        assert_eq!(from.broker.peek_head(&mut from.buffer), Some(sound.len()));
        from.file.write_all_at(bytes, at).unwrap();
        let forwarded = from.broker.forward(&from.buffer[..15], &to.broker);
        assert_eq!(forwarded.map(|(_, taken)| taken.is_ok()), is_written.then_some(is_sound));
        let bytes = to.client.read(&mut to.buffer, Cut::Never).unwrap();
        assert!(to.buffer[..bytes] == sound[..sound.len() * usize::from(is_written)]);
    }
}

#[test]
fn a_body_is_built_again_if_its_pages_went_and_is_not_sent_if_it_is_too_long() {
    let (mut lane, head, mut calls) = (Lane::new(), frame("pub", b""), 0);
    let head = [&head[..], &[], &[], &[], &[], &[]];
    assert_eq!(lane.client.send_built(head, (10, |_: &mut [u8]| 11)), Ok(Bell::NotDue));
    let build = |body: &mut [u8]| {
        body.fill(7);
        calls += 1;
        if calls == 1 {
            lane.broker.reader().release_pages();
        }
        body.len()
    };
    assert_eq!(lane.client.send_built(head, (200_000, build)), Ok(Bell::Due));
    assert!(calls == 2 && lane.read(Cut::Never).unwrap() == frame("pub", &[7; 200_000]));
}
