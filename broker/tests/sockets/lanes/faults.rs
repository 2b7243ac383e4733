//! A client that spoils its lane, or dies in it, harms only itself.

use std::fs::File;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;

use fims_client::Features;
use fims_lane::{End, Side};
use fims_wire::extension::BELL;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::{next_number, on_lane, send};
use crate::raw::{Raw, encode, frame, list, number_in, numbered};
use crate::server::Server;

on_each_driver!(
    a_sender_that_ends_in_mid_write_is_read_to_its_last_whole_frame,
    a_spoilt_lane_ends_its_connection_alone,
    a_scribbler_delivers_no_torn_frame,
);

// As `docs/lane.md` has them.
const UP_TAIL: u64 = 0;
const UP_HEAD: u64 = 128;
const DOWN_TAIL: u64 = 512;
const DOWN_HEAD: u64 = 640;
const UP_BYTES: u64 = 65_536;

struct RawLane {
    raw: Raw,
    end: End,
    memory: File,
}

impl RawLane {
    fn connect(server: &Server) -> Self {
        let raw = server.raw();
        raw.send("sub+", "lane", b"");
        let (mut packet, mut space) = ([0; 64], [MaybeUninit::uninit(); 64]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut packet)];
        rustix::io::retry_on_intr(|| {
            net::recvmsg(&raw.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        })
        .unwrap();
        let Some(RecvAncillaryMessage::ScmRights(mut passed)) = control.drain().next() else {
            panic!("no lane came")
        };
        let (memory, room) = (passed.next().unwrap(), passed.next().unwrap());
        Self { raw, end: End::open(Side::Client, &memory, room).unwrap(), memory: memory.into() }
    }

    /// It rings no bell.
    fn write(&self, frame: &[u8]) -> bool {
        let mut writer = self.end.writer();
        writer.push(&[frame], 1).and_then(|()| writer.publish()).is_ok()
    }
}

fn a_sender_that_ends_in_mid_write_is_read_to_its_last_whole_frame(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, sender) = (server.listener(&["/a"]), RawLane::connect(&server));
    (0..100).for_each(|n| assert!(sender.write(&encode(frame("set", "/a", &numbered(n, 500))))));
    let unfinished = encode(frame("set", "/a", &numbered(100, 500)));
    sender.end.writer().push(&[&unfinished[..200]], 1).unwrap();
    drop(sender);
    server.raw().sync();
    assert!(listener.collect(|frame| number_in(frame.body)).into_iter().eq(0..100));
    assert!(server.stats().disconnects.keys().eq(["closed-by-client"]));
}

fn a_spoilt_lane_ends_its_connection_alone(driver: &str) {
    let server = Server::start(driver);
    let (mut bystander, sender) =
        (on_lane(&server, Features::empty(), &["/a"]), on_lane(&server, Features::empty(), &[]));
    let (backwards, far) = (1u64.to_ne_bytes(), (1u64 << 31).to_ne_bytes());
    let closed = (1u64 << 49).to_ne_bytes();
    let faults: [(u64, &[u8]); 7] = [
        (UP_TAIL, &backwards),
        (UP_TAIL, &far),
        (UP_HEAD, &far),
        (UP_BYTES, &[255; 4096]),
        (DOWN_TAIL, &backwards),
        (DOWN_HEAD, &far),
        (DOWN_TAIL, &closed),
    ];
    for (count, (at, bytes)) in (1..).zip(faults) {
        let mut client = RawLane::connect(&server);
        client.write(&encode(frame("sub", "", &list(&["/a"]))));
        client.raw.send_packet(BELL);
        fims_testkit::until("it is subscribed", || !client.end.reader().is_empty());
        server.while_stopped(|| {
            client.write(&encode(frame("pub", "/b", b"")));
            client.memory.write_all_at(bytes, at).unwrap();
            client.raw.send_packet(BELL);
        });
        // Enough that the broker must look at the down ring's head.
        send(&sender, 0..100, 1000);
        (0..100).for_each(|n| assert_eq!(next_number(&mut bystander), n));
        while !client.raw.packet().is_empty() {}
        server.stats_when("it is named", |stats| stats.disconnects.get("bad-lane") == Some(&count));
    }
    server.logged("is disconnected: bad-lane");
}

/// The URI is changed back and forth under the broker's eyes.
fn a_scribbler_delivers_no_torn_frame(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, client) = (server.listener(&["/a"]), RawLane::connect(&server));
    let (sound, mut heard) = (encode(frame("set", "/a", b"body")), 0);
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| {
            for _ in 0..300 {
                fims_testkit::until("it sleeps", || client.end.writer().unread_bytes() == 0);
                assert!(client.write(&sound));
                client.raw.send_packet(BELL);
            }
        });
        for text in
            [b"set/b", b"sub+g", b"set/a"].iter().cycle().take_while(|_| !sending.is_finished())
        {
            client.memory.write_all_at(*text, UP_BYTES + 12).unwrap();
        }
    });
    client.memory.write_all_at(&sound, UP_BYTES).unwrap();
    assert!(client.write(&sound));
    drop(client);
    server.raw().sync();
    for (method, uri, body) in
        listener.collect(|it| (it.method.to_vec(), it.uri.to_vec(), it.body.to_vec()))
    {
        assert!(!method.starts_with(b"sub") && uri.ends_with(b"a") && body == b"body");
        heard += 1;
    }
    assert!(heard > 0);
}
