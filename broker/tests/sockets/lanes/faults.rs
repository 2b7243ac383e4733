//! A client that spoils its lane, or dies in it, harms only itself.

use std::fs::File;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;

use fims_client::{Features, Message};
use fims_lane::{Cut, End, Side, Sleep};
use fims_wire::extension::BELL;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, Shutdown};

use super::{next_number, on_lane, send};
use crate::raw::{Raw, encode, frame, list, number_in, numbered};
use crate::server::{PATIENCE, Server};

on_each_driver!(
    a_sender_that_ends_in_mid_write_is_read_to_its_last_whole_frame,
    a_spoilt_lane_ends_its_connection_alone,
    a_scribbler_delivers_no_torn_frame,
    a_large_frame_that_is_rewritten_goes_where_it_was_checked_and_is_the_same_for_all,
    a_subscriber_that_writes_into_its_own_ring_changes_nothing_for_another,
    a_client_that_can_hear_no_bell_is_disconnected,
);

// As `docs/lane.md` has them.
const UP_TAIL: u64 = 0;
const UP_HEAD: u64 = 128;
const DOWN_TAIL: u64 = 512;
const DOWN_HEAD: u64 = 640;
const UP_BYTES: u64 = 65_536;
const DOWN_BYTES: u64 = 2_162_688;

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

    fn subscribed(server: &Server, uri: &str) -> Self {
        let client = Self::connect(server);
        client.write(&encode(frame("sub", "", &list(&[uri]))));
        client.raw.send_packet(BELL);
        fims_testkit::until("it is subscribed", || !client.end.reader().is_empty());
        client
    }

    /// Writes these places over by turns for as long as `work` runs.
    fn scribble(&self, places: &[(u64, &[u8])], work: impl FnOnce() + Send) {
        std::thread::scope(|scope| {
            let working = scope.spawn(work);
            for (at, bytes) in places.iter().cycle().take_while(|_| !working.is_finished()) {
                self.memory.write_all_at(bytes, *at).unwrap();
            }
        });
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
        let mut client = RawLane::subscribed(&server, "/a");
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
    let texts = [b"set/b", b"sub+g", b"set/a"].map(|text| (UP_BYTES + 12, &text[..]));
    client.scribble(&texts, || {
        for _ in 0..300 {
            fims_testkit::until("it sleeps", || client.end.writer().unread_bytes() == 0);
            assert!(client.write(&sound));
            client.raw.send_packet(BELL);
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

/// `/a` has one subscriber, to which a frame is forwarded, and `/b` has two, for which it is copied.
fn a_large_frame_that_is_rewritten_goes_where_it_was_checked_and_is_the_same_for_all(driver: &str) {
    let server = Server::with(driver, &["--backlog-bytes", "100MiB"]);
    let mut listeners = ["/a", "/b", "/b"].map(|uri| on_lane(&server, Features::empty(), &[uri]));
    let (client, [ones, twos]) = (RawLane::connect(&server), [[1; 30_000], [2; 30_000]]);
    let [to_a, to_b] = ["/a", "/b"].map(|uri| encode(frame("set", uri, &[0; 40_000])));
    let (uri_at, body_at) = (UP_BYTES + 15, UP_BYTES + 5000);
    let send = |frame: &[u8]| {
        assert!(client.write(frame));
        client.raw.send_packet(BELL);
        fims_testkit::until("it is taken", || client.end.writer().unread_bytes() == 0);
    };
    let places = [(uri_at, &b"/a"[..]), (body_at, &ones), (uri_at, b"/b"), (body_at, &twos)];
    client.scribble(&places, || {
        (0..20).for_each(|_| [&to_a, &to_b].into_iter().for_each(|it| send(it)))
    });
    ["/a", "/b"].into_iter().for_each(|uri| send(&encode(frame("del", uri, b""))));
    let [a, b, same] = [0, 1, 2].map(|index| {
        let next = || {
            let message = listeners[index].receive(Some(PATIENCE)).unwrap();
            assert_eq!(message.uri, [b"/a", b"/b"][index.min(1)]);
            (message.method == b"set").then(|| message.body.to_vec())
        };
        std::iter::from_fn(next).collect::<Vec<_>>()
    });
    assert!(b == same && a.len() + b.len() == 40);
    assert!(a.iter().chain(&b).all(|body| body.len() == 40_000 && body.iter().all(|&it| it <= 2)));
}

fn a_subscriber_that_writes_into_its_own_ring_changes_nothing_for_another(driver: &str) {
    let server = Server::start(driver);
    let (scribbler, sender) =
        (RawLane::subscribed(&server, "/a"), on_lane(&server, Features::empty(), &[]));
    let mut bystander = on_lane(&server, Features::empty(), &["/a/both"]);
    scribbler.scribble(&[(DOWN_BYTES, &[255; 100_000])], || {
        for number in 0..200 {
            let body = numbered(number, 20_000);
            for uri in ["/a/alone", "/a/both"] {
                sender.send(&Message::new("set", uri).body(&body)).unwrap();
            }
            assert!(bystander.receive(Some(PATIENCE)).unwrap().body == body);
            // It says that it has read all, so that the broker goes on writing there.
            let mut tail = [0; 8];
            scribbler.memory.read_exact_at(&mut tail, DOWN_TAIL).unwrap();
            scribbler.memory.write_all_at(&tail[..6], DOWN_HEAD).unwrap();
        }
    });
    assert_eq!(server.stats().inbound.routed, 400);
}

fn a_client_that_can_hear_no_bell_is_disconnected(driver: &str) {
    let server = Server::start(driver);
    let client = RawLane::subscribed(&server, "/a");
    client.end.read(&mut [0; 1000], Cut::Never).unwrap();
    assert_eq!(client.end.reader().sleep(), Sleep::Begun);
    net::shutdown(&client.raw.socket, Shutdown::Read).unwrap();
    server.raw().send("set", "/a", b"");
    fims_testkit::until("its ring is closed", || client.end.writer().is_closed());
}
