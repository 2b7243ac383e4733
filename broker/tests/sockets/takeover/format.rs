//! Taking over from a recording of all that release 0.1.1 sent, and from damaged copies of it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use fims_lane::{Cut, Side};
use fims_wire::{Dialect, Frame};
use rustix::net;

use super::channel::{End, Record, Relay};
use crate::raw::{Raw, encode, frame, listen_at};
use crate::server::Server;

const RECORDING: &[u8] = include_bytes!("../../../logic/tests/version-2.bin");

struct Replay {
    new: Server,
    /// The clients' ends, by id.
    clients: BTreeMap<u64, Raw>,
    lane: Option<fims_lane::End>,
    /// What the successor said.
    requests: Vec<String>,
    _folder: tempfile::TempDir,
}

/// Plays the old broker, with `old` replaced by `new` in the first line that has it.
fn replay(old: &str, new: &str) -> Replay {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fims.socket");
    let listener = listen_at(&path);
    let private = UnixListener::bind(folder.path().join("private")).unwrap();
    let mut offered: Vec<OwnedFd> =
        vec![listener.try_clone().unwrap(), private.into(), tempfile::tempfile().unwrap().into()];
    let (mut end, server) = End::to_new(&path, &["--workers=2", "--retain=/kept"]);
    let mut replay = Replay {
        new: server,
        clients: BTreeMap::new(),
        lane: None,
        requests: Vec::new(),
        _folder: folder,
    };

    let (mut recording, mut change) = (RECORDING.to_vec(), Some((old, new)));
    let mut request = end.receive();
    while let Some(asked) = &request
        && let Some(mut record) = Record::take_from(&mut recording)
    {
        if replay.requests.last() != Some(&asked.name) {
            replay.requests.push(asked.name.clone());
        }
        // It asks for as many rounds as it likes, and any but the last may have any changes.
        if record.name == "copied" && asked.name == "copy" {
            continue;
        }
        if asked.name == "copy" && ["answer", "connection"].contains(&&*record.name) {
            while request.as_ref().is_some_and(|asked| asked.name == "copy") {
                end.send(b"\"copied\"\n", &[]);
                request = end.receive();
            }
        }
        if record.name == "offer" {
            record.descriptors = std::mem::take(&mut offered);
        } else if record.name == "opened" {
            replay.clients.insert(record.fields["id"].as_u64().unwrap(), Raw::dial(&path).unwrap());
            let flags = net::SocketFlags::CLOEXEC | net::SocketFlags::NONBLOCK;
            record.descriptors.push(net::accept_with(&listener, flags).unwrap());
        }
        if record.fields["has_lane"] == true {
            let (other, descriptors) = fims_lane::End::create().unwrap();
            let room = other.room_socket().try_clone_to_owned().unwrap();
            replay.lane = fims_lane::End::open(Side::Client, &descriptors[0], room).ok();
            record.descriptors.extend(descriptors);
        }
        let at = record.bytes.windows(old.len().max(1)).position(|window| window == old.as_bytes());
        if let Some((at, (old, new))) = at.and_then(|at| Some((at, change.take()?))) {
            record.bytes.splice(at..at + old.len(), new.bytes());
        }
        end.send(&record.bytes, &record.descriptors);
        if record.ends_turn() {
            request = end.receive();
        }
    }
    assert!(old.is_empty() || change.is_none(), "the recording has no {old}");
    replay
}

#[test]
fn the_recording_is_taken_over_whole() {
    let Replay { new, mut clients, lane, requests, _folder } = replay("", "");
    assert_eq!(requests, ["hello", "copy", "pause", "ready"]);
    let new = new.ready();
    let mut client = |id| clients.remove(&id).unwrap();
    let (mut stopped, sender, mut short, held) = (client(1), client(2), client(3), client(4));
    let (mut greeted, mut nameless) = (client(5), client(6));

    let describe = |frame: Frame<'_>| {
        format!("{} {}", frame.method.escape_ascii(), frame.body.trim_ascii().escape_ascii())
    };
    let backlog: Vec<_> = (0..7).map(|_| describe(stopped.receive())).collect();
    assert_eq!(
        backlog,
        [
            "sub+gap 1",
            "set shared",
            "pub alarm",
            "sub+gap 1",
            " SUCCESS",
            "pub between the rounds",
            "set held"
        ]
    );
    let (mut members, mut pattern, mut reader) = ([client(9), client(10)], client(11), client(12));
    let heard: Vec<_> = (0..6).map(|_| describe(reader.receive())).collect();
    assert_eq!(
        [&heard[..2], &heard[3..]].concat(),
        ["set shared", " SUCCESS", "pub first", "pub second", "sub+ages "]
    );

    greeted.send_packet(b"\x01\0\0\0\0\0\0\0");
    for late in [&mut greeted, &mut nameless] {
        late.send_packet(b"late");
        late.subscribe(&["/late"]);
    }
    sender.send("set", "/b", b"not a pub");
    sender.send("pub", "/b", b"1");
    assert_eq!(Frame::parse(short.packet(), Dialect::Short).unwrap().body, b"1");
    held.send_packet(
        &[encode(frame("set", "/c", b"2")), encode(frame("set", "/c", b"3"))].concat(),
    );
    assert_eq!([(); 2].map(|()| describe(stopped.receive())), ["set 2", "set 3"]);

    let mut packet = [0; 100];
    let bytes = lane.unwrap().read(&mut packet, Cut::Never).unwrap();
    assert_eq!(
        packet[..bytes],
        [frame("set", "/b", b"not a pub"), frame("pub", "/b", b"1")].map(encode).concat()
    );
    ["/jobs", "/jobs", "/narrowed/kw"].iter().for_each(|uri| sender.send("set", uri, b""));
    assert_eq!(pattern.receive().uri, b"/narrowed/kw");
    assert_eq!(members.each_mut().map(|member| member.uris_so_far().len()), [1, 1]);
    let values = (*new)
        .client()
        .last_values(["/kept"])
        .unwrap()
        .map(|it| it.unwrap().body().to_vec())
        .collect::<Vec<_>>();
    assert_eq!(values, [b"first", b"newer"]);

    let stats = new.stats();
    let names: Vec<_> = stats.clients.iter().take(7).map(|client| &*client.name).collect();
    assert_eq!(names, ["stopped", "caf\\xc3\\xa9", "short", "held", "late", "late", "lane"]);
    assert_eq!((stats.outbound.shed.pub_too_old, stats.inbound.malformed), (1, 1));
    assert!(stats.unheard.iter().any(|request| request.uri == "/nobody"));
}

#[test]
fn an_unknown_version_is_refused_before_anything_is_asked_for() {
    let mut replay = replay("\"version\":2", "\"version\":99");
    assert_eq!(replay.new.exit_status().code(), Some(1));
    replay.new.logged("hands over in version 99, and this one knows only 2");
    assert!(replay.requests == ["hello"] && replay.clients.is_empty());
}

#[test]
fn a_damaged_state_is_refused_before_ready() {
    let deep = format!("\"{}\"", "/a".repeat(100_000));
    for (old, new, complaint) in [
        ("\"message_bytes_max\":", "\"message_bytes_max\":99", "limit is out of range"),
        ("\"subscribed\":{\"id\":1", "\"subscribed\":{\"id\":99", "not open"),
        ("\"opened\":{\"id\":2", "\"opened\":{\"id\":1", "came twice"),
        ("\"/b\"", &deep, "a subscription is too long"),
        (
            "\"features\":\"gap",
            "\"features\":\"telepathy,gap",
            "an extension that this broker lacks",
        ),
        ("\"position\":", "\"position\":9", "out of order"),
        ("\"queued\":0", "\"queued\":9", "has not come whole"),
        ("\"last_id\":", "\"last_id\":1,\"was\":", "out of range"),
        ("{\"closed\"", "{\"novelty\"", "unknown variant"),
        ("\"stage\":\"open", "\"stage\":\"ajar", "cannot be read"),
    ] {
        let mut replay = replay(old, new);
        assert_eq!(replay.new.exit_status().code(), Some(1), "{complaint}");
        replay.new.logged(complaint);
        assert!(!replay.requests.contains(&"ready".into()));
    }
}

#[test]
fn a_descriptor_too_many_is_refused_before_it_can_pass_for_a_clients_socket() {
    for name in ["offer", "opened", "totals"] {
        let old = Server::start("epoll");
        let mut listener = old.listener(&["/a"]);
        let mut relay = Relay::start(&old, &[]);
        let mut record = relay.until(name);
        record.descriptors.push(tempfile::tempfile().unwrap().into());
        relay.pass(record);
        if name == "opened" {
            relay.through("copied");
        }
        assert_eq!(relay.new.exit_status().code(), Some(1), "{name}");
        relay.new.logged("belongs to no record");
        drop(relay);
        old.raw().send("pub", "/a", b"1");
        assert_eq!(listener.receive().body, b"1");
    }
}
