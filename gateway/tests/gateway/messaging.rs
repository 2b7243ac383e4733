//! What admitted peers can do, and cannot.

use std::time::{Duration, Instant};

use fims_client::Message;
use fims_client::asynchronous::Client;
use fims_client::flow::{Flow, Outgoing, Status, Transport};
use flatbuffers::FlatBufferBuilder;
use futures_util::SinkExt;

use crate::peer::{Peer, describe, message, status};
use crate::{PATIENCE, Site};

pub async fn publish(client: &Client, method: &str, uri: &str, body: &str) {
    client.send(&Message::new(method, uri).body(body)).await.unwrap();
    client.flush().await.unwrap();
}

#[tokio::test]
async fn a_peer_hears_what_it_subscribes_to_once() {
    let site = Site::start("");
    let (peer, client) = (site.peer(&["/a", "/a/b"]).await, site.client().await);
    publish(&client, "pub", "/a/b", "1").await;
    assert_eq!(status(peer.subscribe(&["bad"]).await), Status::BadRequest);
    publish(&client, "set", "/a", "2").await;
    assert_eq!([peer.text().await, peer.text().await], ["pub /a/b 1", "set /a 2"]);
    for list in [&[][..], &["/c"]] {
        peer.subscribe(list).await.unwrap();
        publish(&client, "pub", "/a", "unheard").await;
    }
    publish(&client, "pub", "/c", "3").await;
    assert_eq!(peer.text().await, "pub /c 3");
}

#[tokio::test]
async fn a_request_gets_the_gateways_replyto_and_keeps_its_place_among_sends() {
    let site = Site::start("--writable /a");
    let (peer, client) = (site.peer(&[]).await, site.client().await);
    let mut requests = client.subscribe("/a").await.unwrap();
    let call = peer.start(["set", "/a", "1"], 0).await;
    peer.send(["set", "/a", "2"]).await;
    let (first, second) =
        (requests.receive().await.unwrap().unwrap(), requests.receive().await.unwrap().unwrap());
    assert_eq!([first.body(), second.body(), second.frame().replyto], [&b"1"[..], b"2", b""]);
    let frame = first.frame();
    assert!(frame.replyto.starts_with(b"/_reply/"));
    assert_eq!([frame.process_name, frame.username], [&b"fims-gateway"[..], b""]);
    first.reply("87").await.unwrap();
    assert!(describe(&call.wait().await.unwrap()).ends_with(" 87"));

    assert_eq!(peer.status_of(["get", "/nobody", ""]).await, Status::NoResponders);
    assert_eq!(status(peer.start(["get", "/a", ""], 10).await.wait().await), Status::TimedOut);
    assert_eq!(peer.status_of(["sub", "/a", ""]).await, Status::BadRequest);
}

#[tokio::test]
async fn outside_the_writable_prefixes_only_a_bare_get_leaves() {
    let site = Site::start("--writable /a/b --writable /_reply");
    let (peer, client) = (site.peer(&[]).await, site.client().await);
    let mut heard = client.subscribe("/").await.unwrap();
    let forbidden = [
        ["set", "/a", "1"],
        ["set", "/a/bc", "1"],
        ["pub", "//c", ""],
        ["GET", "/c", ""],
        ["get\0set", "/c", ""],
        ["get", "/me", "a forged reply"],
        ["get", "_reply//x/1", ""],
    ];
    for parts in forbidden {
        assert_eq!(peer.status_of(parts).await, Status::Forbidden, "{parts:?}");
        peer.send(parts).await;
        assert!(peer.text().await.contains("was refused"));
    }
    for parts in [["get", "/c", ""], ["set", "a//b/c", "1"]] {
        peer.send(parts).await;
        assert_eq!(heard.receive().await.unwrap().unwrap().uri(), parts[1].as_bytes());
    }
}

#[tokio::test]
async fn a_peer_replies_only_for_writable_uris_and_cannot_redirect_its_reply() {
    let site = Site::start("--writable /a");
    let (peer, client) = (site.peer(&["/"]).await, site.client().await);
    let ask = async |uri| client.start_request(&Message::new("get", uri), PATIENCE).await.unwrap();
    let _ignored = ask("/b").await;
    assert!(peer.next().await.1.is_none());
    let request = ask("/a").await;
    let mut builder = FlatBufferBuilder::new();
    let reply = message(&mut builder, ["del", "/elsewhere", "87"], 0);
    peer.next().await.1.unwrap().respond(reply).await.unwrap();
    drop(peer);
    let reply = request.wait().await.unwrap();
    assert_eq!([reply.method(), reply.body()], [&b"set"[..], b"87"]);
}

#[tokio::test]
async fn with_a_key_it_opens_and_seals_for_its_peers_and_says_so() {
    let site = Site::start("--key-file key --writable /");
    assert!(site.gateway.log().contains("opens bodies for every peer"));
    assert!(!Site::start("").gateway.log().contains("opens bodies"));
    let keyed = Client::connect(&site.bus.sealing()).await.unwrap();
    let (peer, mut heard) = (site.peer(&["/a"]).await, keyed.subscribe("/b").await.unwrap());
    publish(&site.client().await, "pub", "/a", "plain").await;
    publish(&keyed, "pub", "/a", "secret").await;
    assert!(peer.text().await.ends_with("it is not sealed"));
    assert_eq!(peer.text().await, "pub /a secret");
    peer.send(["set", "/b", "sealed"]).await;
    assert_eq!(heard.receive().await.unwrap().unwrap().body(), b"sealed");
}

#[tokio::test]
async fn a_repeated_sealed_command_reaches_a_peer_as_a_notice() {
    let site = Site::start("--key-file key");
    let (peer, keyless) = (site.peer(&["/a"]).await, site.client().await);
    let mut recorder = keyless.subscribe("/a").await.unwrap();
    publish(&Client::connect(&site.bus.sealing()).await.unwrap(), "set", "/a", "open").await;
    assert_eq!(peer.text().await, "set /a open");
    let recorded = recorder.receive().await.unwrap().unwrap();
    keyless.send(&Message::new("set", "/a").body(recorded.body())).await.unwrap();
    let notice = peer.text().await;
    assert!(notice.starts_with("notice") && notice.contains("repeats a command"), "{notice}");
}

#[tokio::test]
async fn a_peer_is_limited_to_the_rate_and_to_a_number_of_calls() {
    let site = Site::start("--max-rate 200");
    let (peer, client) = (site.peer(&[]).await, site.client().await);
    let _silent = client.subscribe("/a").await.unwrap();
    let (started, mut calls) = (Instant::now(), Vec::new());
    for _ in 0..64 {
        calls.push(peer.start(["get", "/a", ""], 60_000).await);
    }
    assert_eq!(peer.status_of(["get", "/a", ""]).await, Status::Busy);
    assert!(started.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn a_peer_is_told_of_a_request_that_it_cannot_reply_to() {
    let site = Site::start("--writable /a");
    let (peer, client) = (site.peer(&["/a"]).await, site.client().await);
    let mut held = Vec::new();
    for number in 0..65 {
        let request = client.start_request(&Message::new("get", "/a"), PATIENCE).await.unwrap();
        let (_, responder) = peer.next().await;
        assert_eq!(responder.is_some(), number < 64);
        held.push((request, responder));
    }
    assert!(peer.text().await.contains("a request to /a could not be replied to"));
}

#[tokio::test]
async fn nonsense_costs_only_itself_and_an_oversized_buffer_only_its_sender() {
    let site = Site::start("");
    let (mut outlet, inlet) = site.transport().await.split();
    outlet.send((&b"\xff\xff\xff\x7fBTMF"[..]).into()).await.unwrap();
    let peer = Peer(Flow::new(Transport::new(outlet, inlet, usize::MAX)));
    assert!(peer.text().await.contains("its envelope is damaged"));
    peer.0.send_raw(&b"\0\0\0\0MINE"[..]).await.unwrap();
    assert!(peer.text().await.contains("a raw buffer was skipped"));
    let mut builder = FlatBufferBuilder::new();
    for identifier in [*b"FBUS", *b"MINE"] {
        let root = builder.create_string("no table");
        let call = peer.0.call(Outgoing::new(&mut builder, root, identifier), PATIENCE);
        assert_eq!(status(call.await), Status::BadRequest);
    }
    assert_eq!(peer.status_of(["get", &"/é".repeat(200), ""]).await, Status::BadRequest);
    assert_eq!(peer.status_of(["set", &"é".repeat(300), ""]).await, Status::Forbidden);

    let _ = peer.0.send_raw(vec![b'x'; 2 << 20]).await;
    while tokio::time::timeout(PATIENCE, peer.0.receive()).await.unwrap().is_some() {}
    site.peer(&["/a"]).await;
}

#[tokio::test]
async fn a_peer_is_told_of_the_brokers_restart_and_stays_subscribed() {
    let mut site = Site::start("");
    let peer = site.peer(&["/a"]).await;
    site.bus.stop();
    assert!(peer.text().await.contains("closed the connection"));
    assert_eq!(peer.status_of(["get", "/a", ""]).await, Status::Failed);
    site.bus.start_again();
    assert!(peer.text().await.contains("the connection is back"));
    publish(&site.client().await, "pub", "/a", "1").await;
    assert_eq!(peer.text().await, "pub /a 1");
}

#[tokio::test]
async fn a_peer_is_told_of_a_subscription_that_the_rules_revoke() {
    let site = Site::start("");
    let (peer, client) = (site.peer(&["/a", "/b"]).await, site.client().await);
    let rules = "[[allow]]\neveryone = true\nsubscribe = ['/b']\nsend = ['/']";
    let rules = fims_broker::AccessRules::load(&site.bus.folder.file("rules", rules)).unwrap();
    site.bus.broker().handle().set_access(Some(rules));
    let notice = peer.text().await;
    assert!(notice.starts_with("notice 0") && notice.contains("/a"), "{notice}");
    publish(&client, "pub", "/b", "1").await;
    assert_eq!(peer.text().await, "pub /b 1");
}
