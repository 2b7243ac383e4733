//! A client whose messages go to a socket pair of its own.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fims_wire::extension;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::Signal;

use crate::raw::{Raw, encode, frame, number_in, numbered};
use crate::server::Server;
use crate::takeover::take_over;

on_each_driver!(
    messages_follow_those_given_back_through_takeovers_and_answers_pass_them,
    the_pair_outlasts_the_broker_and_its_closing_ends_the_connection,
    what_is_no_pair_ends_only_that_connection,
);

/// The program's end, and the far end.
fn pair() -> (Raw, OwnedFd) {
    let (near, far) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .unwrap();
    (Raw::over(near), far)
}

fn open_channel(client: &Raw) -> OwnedFd {
    client.send("sub+descriptor", "", b"");
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut packet) = (RecvAncillaryBuffer::new(&mut space), [0; 100]);
    let buffers = &mut [IoSliceMut::new(&mut packet)];
    net::recvmsg(&client.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC).unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut passed)) = control.drain().next() else {
        panic!()
    };
    passed.next().unwrap()
}

fn pass(channel: OwnedFd, passed: &[BorrowedFd<'_>]) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(passed));
    net::sendmsg(channel, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).unwrap();
}

fn messages_follow_those_given_back_through_takeovers_and_answers_pass_them(driver: &str) {
    let mut first = Server::start(driver);
    let (mut client, mut sender, (mut program, far_end)) =
        (first.raw(), first.listener(&["/up"]), pair());
    client.negotiate("batch,denied");
    client.subscribe(&["/a"]);
    let channel = open_channel(&client);
    (5000..8000).for_each(|n| sender.send("set", "/a", &numbered(n, 100)));
    sender.sync();
    let mut second = take_over(&mut first, &["--io", driver]);
    let mut returned =
        File::from(rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    returned
        .write_all(
            &(0..5000)
                .flat_map(|n| encode(frame("set", "/a", &numbered(n, 100))))
                .collect::<Vec<_>>(),
        )
        .unwrap();
    returned.rewind().unwrap();
    pass(channel, &[far_end.as_fd(), returned.as_fd()]);
    drop((far_end, returned));
    assert_eq!(number_in(program.receive().body), 0);
    let third = take_over(&mut second, &["--io", driver]);
    (1..5001).for_each(|n| assert_eq!(number_in(program.receive().body), n));
    (8000..12_000).for_each(|n| sender.send("set", "/a", &numbered(n, 100)));
    sender.sync();
    assert!(third.stats().outbound.queued > 0);

    client.subscribe(&["/a", "/b"]);
    program.send("set", "/_bus/a", b"");
    assert_eq!(client.receive().method, extension::DENIED);
    program.send("set", "/up", b"1");
    assert_eq!(sender.receive().body, b"1");
    (5001..12_000).for_each(|n| assert_eq!(number_in(program.receive().body), n));
    client.sync();
}

fn the_pair_outlasts_the_broker_and_its_closing_ends_the_connection(driver: &str) {
    let (mut program, far_end) = pair();
    let connect = |server: &Server| {
        let client = server.listener(&["/a"]);
        pass(open_channel(&client), &[far_end.as_fd()]);
        client
    };
    let mut server = Server::start(driver);
    let _client = connect(&server);
    server.raw().send("set", "/a", b"1");
    assert_eq!(program.receive().body, b"1");
    server.signal(Signal::TERM);
    assert!(server.exit_status().success());

    let server = Server::start(driver);
    let (mut client, mut listener) = (connect(&server), server.listener(&["/last"]));
    server.raw().send("set", "/a", b"2");
    assert_eq!(program.receive().body, b"2");
    server.raw().send("set", "/a", b"3");
    server.stats_when("it lags", |stats| stats.clients[0].lag_ms > 0);
    server.while_stopped(|| {
        program.send("set", "/last", b"4");
        drop(program);
    });
    assert_eq!(listener.receive().body, b"4");
    assert!(client.packet().is_empty());
    server.logged("messages left unread: about 1");
}

fn what_is_no_pair_ends_only_that_connection(driver: &str) {
    let server = Server::start(driver);
    let (file, to_a_server, (_program, far_end)) =
        (File::open("/dev/null").unwrap(), server.raw(), pair());
    // The watch on the socket's files may be opened only after the first count.
    let count = || {
        let all = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
        let targets = all.filter_map(|it| it.ok()?.path().read_link().ok());
        targets.filter(|it| it.as_os_str() != "anon_inode:inotify").count()
    };
    let descriptors = count();
    let wrong =
        [&[][..], &[file.as_fd()], &[to_a_server.socket.as_fd()], &[far_end.as_fd(), file.as_fd()]];
    for passed in wrong {
        let mut client = server.listener(&["/a"]);
        pass(open_channel(&client), passed);
        assert!(client.packet().is_empty());
    }
    fims_testkit::until("all is closed", || count() <= descriptors);
    server.assert_routes();
}
