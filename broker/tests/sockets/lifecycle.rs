//! Sharing a socket's name with other brokers, and stopping.

use rustix::process::Signal;

use crate::raw::{Raw, encode, frame, number_in, numbered};
use crate::server::{Server, command, eventually};

on_each_driver!(
    a_second_broker_leaves_the_first_alone,
    a_killed_brokers_socket_is_replaced,
    sigterm_delivers_all_that_was_sent,
    sigterm_gives_up_on_a_stuck_reader_and_says_so,
);

fn a_second_broker_leaves_the_first_alone(driver: &str) {
    let server = Server::start(driver);
    let mut listener = server.listener(&["/a"]);
    for _ in 0..2 {
        let mut second = Server::spawn(command(&server.socket, &["--io", driver]), &server.socket);
        assert_eq!(second.exit_status().code(), Some(1));
        second.logged("another broker is serving");
        // Like the original server, the first now has no lock.
        std::fs::remove_file(server.socket.with_extension("socket.lock")).ok();
    }
    server.raw().send("pub", "/a", b"1");
    assert_eq!(listener.receive().body, b"1");
}

fn a_killed_brokers_socket_is_replaced(driver: &str) {
    let mut first = Server::start(driver);
    let _connected = first.listener(&["/a"]);
    first.signal(Signal::KILL);
    first.exit_status();
    assert!(first.socket.exists());
    Server::spawn(command(&first.socket, &["--io", driver, "--workers", "1"]), &first.socket)
        .ready()
        .assert_routes();
}

fn sigterm_delivers_all_that_was_sent(driver: &str) {
    let mut server = Server::start(driver);
    let (mut listener, sender) = (server.listener(&["/a"]), server.raw());
    // Every send that succeeds must arrive, also while the signal takes effect.
    let sent = std::thread::scope(|scope| {
        let mut numbers = 0..;
        numbers.by_ref().take(3000).for_each(|n| sender.send("set", "/a", &numbered(n, 100)));
        let sending = scope.spawn(|| {
            numbers
                .take(20_000)
                .take_while(|&n| {
                    sender.try_send(&encode(frame("set", "/a", &numbered(n, 100)))).is_ok()
                })
                .count()
        });
        server.signal(Signal::TERM);
        let mut heard = 0;
        while let Ok(frame) = fims_wire::Frame::parse(listener.packet(), fims_wire::Dialect::Long) {
            assert_eq!(number_in(frame.body), heard);
            heard += 1;
        }
        assert_eq!(heard, 3000 + sending.join().unwrap());
        heard
    });
    assert!(server.exit_status().success());
    server.logged(&format!("{sent} written, 0 shed"));
    assert_eq!(std::fs::read_dir(server.socket.parent().unwrap()).unwrap().count(), 0);
}

fn sigterm_gives_up_on_a_stuck_reader_and_says_so(driver: &str) {
    let mut server = Server::start(driver);
    let (_stuck, mut sender) = (server.listener(&["/a"]), server.raw());
    (0..400).for_each(|_| sender.send("set", "/a", &[0; 10_000]));
    sender.sync();
    let queued = server.stats().outbound.queued;
    server.signal(Signal::TERM);
    eventually("connections are refused", || Raw::dial(&server.socket).err());
    assert!(server.exit_status().success());
    server.logged(&format!(
        "is disconnected: shutdown; messages shed: {queued} as the broker stopped"
    ));
}
