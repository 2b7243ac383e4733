//! What a slow subscriber is handed, and what is said of its lag.

use fims_client::{Client, Error, Features, Message};

use crate::raw::Raw;
use crate::server::{PATIENCE, Server};

on_each_driver!(
    lag_is_told_before_there_is_loss_and_so_is_its_end,
    a_flood_does_not_push_out_a_pub_that_nothing_replaces,
    old_pubs_give_way_to_the_latest_of_their_uri,
    old_commands_are_shed_unless_their_sender_is_lossless,
);

/// A subscriber to `/site` that has not read, and whose socket is full.
pub fn stopped(server: &Server) -> Client {
    let client = server.options_with_only("slow", Features::GAP).connect().unwrap();
    client.subscribe(["/site"]).unwrap();
    server.fill_socket("/site/filler");
    client
}

/// Each gap and body, apart from the filler, up to a body of `end`.
pub fn heard(client: &mut Client) -> Vec<String> {
    let mut heard = Vec::new();
    while heard.last().is_none_or(|last| last != "end") {
        match client.receive(Some(PATIENCE)) {
            Ok(frame) if frame.uri == b"/site/filler" => {}
            Ok(frame) => heard.push(frame.body.trim_ascii().escape_ascii().to_string()),
            Err(Error::Gap { shed, .. }) => heard.push(format!("gap {shed}")),
            Err(error) => panic!("{error}"),
        }
    }
    heard
}

pub fn send_all(sender: &mut Raw, messages: &[[&str; 3]]) {
    messages.iter().for_each(|[method, uri, body]| sender.send(method, uri, body.as_bytes()));
    sender.sync();
}

fn lag_is_told_before_there_is_loss_and_so_is_its_end(driver: &str) {
    let server = Server::start(driver);
    let mut slow = stopped(&server);
    send_all(&mut server.raw(), &[["pub", "/site", "end"]]);
    let name = format!("\"slow\" (pid {})", std::process::id());
    server.logged(&format!("{name} is lagging: the oldest of its "));
    let stats = server.stats();
    assert!(stats.clients[0].lag_ms >= 2000 && stats.outbound.shed.total() == 0);
    assert_eq!(heard(&mut slow), ["end"]);
    server.logged(&format!("{name} has caught up"));
    assert_eq!(server.stats().clients[0].lag_ms, 0);
    assert_eq!(server.log().matches("is lagging").count(), 1);
}

fn a_flood_does_not_push_out_a_pub_that_nothing_replaces(driver: &str) {
    for limit in ["--backlog-bytes", "--total-backlog-bytes"] {
        let server = Server::with(driver, &[limit, "200KiB"]);
        let (mut slow, mut sender) = (stopped(&server), server.raw());
        sender.send("pub", "/site/alarm", b"alarm");
        (0..1000).for_each(|_| sender.send("pub", "/site/meter", &[b'1'; 1000]));
        send_all(&mut sender, &[["pub", "/site/meter", "end"]]);
        let shed = server.stats().outbound.shed.total();
        assert!(shed > 800);
        assert_eq!(heard(&mut slow)[..2], ["alarm".to_owned(), format!("gap {shed}")], "{limit}");
    }
}

fn old_pubs_give_way_to_the_latest_of_their_uri(driver: &str) {
    let server = Server::with(driver, &["--pub-age-max", "100ms"]);
    let mut slow = stopped(&server);
    let messages = [
        ["pub", "/site/alarm", "alarm"],
        ["pub", "/site/meter", "1"],
        ["set", "/site/meter", "command"],
        ["pub", "/site/meter", "2"],
        ["pub", "/site/meter/below", "below"],
        ["pub", "site//meter/", "end"],
    ];
    send_all(&mut server.raw(), &messages);
    server.stats_when("two are too old", |stats| stats.outbound.shed.pub_too_old == 2);
    assert_eq!(heard(&mut slow), ["alarm", "gap 1", "command", "gap 1", "below", "end"]);
    assert_eq!(server.stats().outbound.shed.total(), 2);
    server.logged("(--pub-age-max)");
}

fn old_commands_are_shed_unless_their_sender_is_lossless(driver: &str) {
    let server = Server::with(driver, &["--command-age-max", "100ms"]);
    let (mut slow, mut sender) = (stopped(&server), server.raw());
    let careful = server.client("careful", Features::LOSSLESS | Features::FLUSH);
    careful.send(&Message::new("set", "/site/mode").body(b"lossless")).unwrap();
    careful.flush().unwrap();
    let messages = [
        ["pub", "/site/meter", "1"],
        ["set", "/site/mode", "old"],
        ["get", "/site/mode", "old"],
        ["pub", "/site/meter", "end"],
    ];
    send_all(&mut sender, &messages);
    // The last of the filler is one of them.
    server.stats_when("three are too old", |stats| stats.outbound.shed.command_too_old == 3);
    assert_eq!(heard(&mut slow), ["gap 1", "lossless", "1", "gap 2", "end"]);
    server.logged("(--command-age-max)");
}
