//! Greetings, names, and those who get them wrong.

use fims_wire::{Greeting, MESSAGE_BYTES_MAX};

use crate::raw::{Raw, encode, frame};
use crate::server::Server;

on_each_driver!(
    the_advertised_size_can_really_be_carried,
    padding_may_hold_anything,
    each_bad_handshake_is_cut_off_with_its_reason,
    an_end_that_is_reported_ahead_of_the_last_packets_loses_none,
    a_silent_connection_blocks_nobody_and_times_out,
    connections_over_the_limit_are_refused_until_one_closes,
    a_name_cannot_forge_a_log_line,
);

fn the_advertised_size_can_really_be_carried(driver: &str) {
    let server = Server::start(driver);
    let greeting = Greeting::parse(Raw::dial(&server.socket).unwrap().packet()).unwrap();
    let size = greeting.max_message_size as usize;
    assert!(greeting.layout_version == 1 && (200_000..=MESSAGE_BYTES_MAX).contains(&size));
    assert_eq!(server.log().contains("net.core.wmem_max is"), size < MESSAGE_BYTES_MAX);
    server.logged(&format!("messages up to {size} bytes"));

    let (mut listener, sender) = (server.listener(&["/a"]), server.raw());
    let body: Vec<u8> =
        (0..251).cycle().take(size - encode(frame("set", "/a", b"")).len()).collect();
    // Large and small ones in turn change the way in which the sender is read, both ways.
    let small = [&b"small"[..]; 20];
    for body in [&[&body[..]; 3][..], &small, &[&body], &small].concat() {
        sender.send("set", "/a", body);
        assert!(listener.receive().body == body);
    }
}

fn padding_may_hold_anything(driver: &str) {
    let server = Server::start(driver);
    let (mut listener, mut sender) = (server.listener(&["/a"]), Raw::dial(&server.socket).unwrap());
    let mut greeting = sender.packet().to_vec();
    greeting[2..4].copy_from_slice(b"\xec\x91");
    sender.send_packet(&greeting);
    sender.send_packet(b"noisy");
    // With this padding and size, the first frame's lengths add up in the short dialect too.
    for (padding, body) in [([1, 0, 0], &[b'x'; 252][..]), ([255; 3], b"y")] {
        let mut packet = encode(frame("pub", "/a", body));
        packet[5..8].copy_from_slice(&padding);
        sender.send_packet(&packet);
        assert_eq!(listener.packet(), packet);
    }
}

/// The kernel gives that early end as a read of no bytes, so an empty packet stands in for it.
fn an_end_that_is_reported_ahead_of_the_last_packets_loses_none(driver: &str) {
    let server = Server::start(driver);
    let mut listener = server.listener(&["/a"]);
    for place in 0..3 {
        let mut sender = Raw::dial(&server.socket).unwrap();
        let message = encode(frame("set", "/a", b"1"));
        let mut packets = vec![sender.packet().to_vec(), b"once".to_vec(), message.clone()];
        packets.insert(place, Vec::new());
        server.while_stopped(|| {
            packets.iter().for_each(|packet| sender.send_packet(packet));
            rustix::net::shutdown(&sender.socket, rustix::net::Shutdown::Both).unwrap();
        });
        assert_eq!(listener.packet(), message, "at {place}");
    }
    assert_eq!(server.stats().inbound.malformed, 0);
}

fn each_bad_handshake_is_cut_off_with_its_reason(driver: &str) {
    let server = Server::start(driver);
    let good = b"\x01\0\0\0\x80\x1a\x0e\0";
    let cases: [(&[&[u8]], &str); 4] = [
        (&[b"\x09\0\0\0\x80\x1a\x0e\0"], "wrong-version"),
        (&[b"hello"], "bad-greeting"),
        (&[good, &[b'n'; 256]], "bad-name"),
        (&[good, b""], "bad-name"),
    ];
    for (packets, reason) in cases {
        let mut client = Raw::dial(&server.socket).unwrap();
        client.packet();
        packets.iter().for_each(|packet| client.send_packet(packet));
        assert!(client.packet().is_empty(), "{reason}");
        server.logged(&format!("(pid {}) is disconnected: {reason}", std::process::id()));
    }
    server.stats_when("both bad names are counted", |stats| {
        stats.disconnects.get("bad-name") == Some(&2)
    });
}

fn a_silent_connection_blocks_nobody_and_times_out(driver: &str) {
    let server = Server::with(driver, &["--handshake-timeout", "2s"]);
    let (mut prompt, mut silent) = (server.raw(), Raw::dial(&server.socket).unwrap());
    assert_eq!(silent.packet().len(), 8);
    server.assert_routes();
    assert!(silent.packet().is_empty());
    server.logged("is disconnected: handshake-timeout");
    prompt.sync();
}

fn connections_over_the_limit_are_refused_until_one_closes(driver: &str) {
    let server = Server::with(driver, &["--max-connections", "2"]);
    let (mut staying, leaving) = (server.raw(), server.raw());
    assert!(Raw::dial(&server.socket).unwrap().packet().is_empty());
    server.logged("too-many-connections, as 2 are open (--max-connections)");
    staying.sync();
    drop(leaving);
    crate::server::eventually("there is room", || {
        (!Raw::dial(&server.socket).unwrap().packet().is_empty()).then_some(())
    });
}

fn a_name_cannot_forge_a_log_line(driver: &str) {
    let server = Server::start(driver);
    let mut client = Raw::connect(&server.socket, b"x\"\nERROR \x1b[2J\xff");
    client.send_packet(b"?");
    assert!(client.ask(b"\x01\0\x03/\n\x1b").starts_with("Invalid Uri"));
    assert!(server.logged("malformed frame").contains(r#""x\"\nERROR \x1b[2J\xff" (pid "#));
    assert!(server.logged("subscription refused").ends_with(r"Invalid Uri: /\n\x1b"));
}
