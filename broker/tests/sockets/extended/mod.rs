//! What an extended list can ask for, on sockets and on lanes.

mod groups;
mod last_values;
mod patterns;
mod presence;
mod takeovers;

use std::time::Duration;

use fims_client::{Client, Error, Features, Message, Options, OwnedFrame, Subscription};
use fims_wire::subscription::extended;

use crate::raw::Raw;
use crate::server::{PATIENCE, Server};

on_each_driver!(a_passive_listener_hears_a_request_and_is_no_responder);

fn connect(server: &Server, name: &str, has_lane: bool) -> Client {
    let options = Options::new(name).socket(&server.socket).answer_timeout(PATIENCE);
    let options = options.features(Features::STATS).send_timeout(PATIENCE);
    let client = options.reconnect(false).lane(has_lane).connect().unwrap();
    assert_eq!(client.has_lane(), has_lane);
    client
}

/// Runs a test with clients on their sockets and then on lanes, each time on a fresh broker.
fn both_ways(
    driver: &str,
    flags: &[&str],
    test: impl Fn(&Server, &(dyn Fn(&str) -> Client + Sync)),
) {
    for has_lane in [false, true] {
        let server = Server::with(driver, flags);
        test(&server, &|name| connect(&server, name, has_lane));
    }
}

/// Sends each `method uri body`, and returns when all are routed.
fn send_all(client: &Client, lines: &[&str]) {
    for line in lines {
        let [method, uri, body] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!() };
        client.send(&Message::new(method, uri).body(body)).unwrap();
    }
    client.flush().unwrap();
}

/// `uri body`, with `last` ahead of a last value.
fn describe(message: &OwnedFrame) -> String {
    let last = message.last_value_age().map_or("", |_| "last ");
    format!("{last}{} {}", message.uri().escape_ascii(), message.body().escape_ascii())
}

/// All that has been routed to it so far.
fn so_far(client: &mut Client) -> Vec<String> {
    client.flush().unwrap();
    let next = || match client.receive(Some(Duration::ZERO)) {
        Err(Error::TimedOut) => None,
        other => Some(describe(&other.unwrap().to_owned_frame())),
    };
    std::iter::from_fn(next).collect()
}

fn read(client: &Client, uri: &str) -> Vec<String> {
    client.last_values([uri]).unwrap().map(|value| describe(&value.unwrap())).collect()
}

/// Sends an extended list, and gives the verdict.
fn ask(raw: &mut Raw, method: &str, list: &[Subscription<'_>]) -> String {
    raw.send(method, "", &extended::encode(list).unwrap());
    String::from_utf8_lossy(raw.receive().body).into_owned()
}

fn a_passive_listener_hears_a_request_and_is_no_responder(driver: &str) {
    both_ways(driver, &[], |server, connect| {
        let (mut passive, asker) = (connect("passive"), connect("asker"));
        passive.subscribe([Subscription::to("/").passive()]).unwrap();
        let outcome = asker.request(&Message::new("get", "/a").body("1"), PATIENCE);
        assert!(matches!(outcome, Err(Error::NoResponders { .. })), "{outcome:?}");
        assert_eq!(so_far(&mut passive), ["/a 1"]);
        let stats = server.stats();
        assert_eq!((&*stats.unheard[0].uri, stats.inbound.routed), ("/a", 1));

        // Neither the asker itself nor a subscription to `pub`s alone would get a request.
        let (pubs_only, is_served) =
            (connect("pubs"), || asker.wait_for_responder("/a", Duration::ZERO));
        pubs_only.subscribe([Subscription::to("/a").pub_only()]).unwrap();
        asker.subscribe(["/a"]).unwrap();
        assert!(matches!(is_served(), Err(Error::TimedOut)));
        passive.subscribe([Subscription::to("/").passive(), "/*".into()]).unwrap();
        is_served().unwrap();
        let request = asker.start_request(&Message::new("get", "/a"), PATIENCE).unwrap();
        passive.receive(Some(PATIENCE)).unwrap().reply("2").unwrap();
        assert_eq!(request.wait().unwrap().body(), b"2");
    });
}
