//! Lag, loss and expiry between the gateway and its peers.

use std::time::{Duration, Instant};

use fims_client::Message;
use fims_client::flow::{Flow, Received, Status, Transport};
use fims_testkit::until;
use futures_util::StreamExt;
use rustix::process::Signal;
use tokio::sync::watch;

use crate::generated::fims::bus::root_as_bus;
use crate::messaging::publish;
use crate::peer::{Peer, status};
use crate::{PATIENCE, Site};

/// A subscriber to `/a` that reads nothing until it is sent `true`.
async fn stopped_peer(site: &Site) -> (Peer, watch::Sender<bool>) {
    let (open, opened) = watch::channel(true);
    let (outlet, inlet) = site.transport().await.split();
    let inlet = inlet.then(move |buffer| {
        let mut opened = opened.clone();
        async move { opened.wait_for(|&is_open| is_open).await.map(|_| buffer).unwrap() }
    });
    let peer = Peer(Flow::new(Transport::new(outlet, inlet, 1000)));
    peer.subscribe(&["/a"]).await.unwrap();
    open.send_replace(false);
    (peer, open)
}

/// Reads until this many are accounted for. Gives the number shed, and that of `set`s.
async fn tally(peer: &Peer, total: u32) -> (u32, u32) {
    let (mut heard, mut shed, mut commands) = (0, 0, 0);
    while heard + shed < total {
        let text = peer.text().await;
        match text.split(' ').take(2).collect::<Vec<_>>()[..] {
            ["notice", count] => shed += count.parse::<u32>().unwrap(),
            [method, _] => (heard, commands) = (heard + 1, commands + u32::from(method == "set")),
            _ => panic!(),
        }
    }
    assert_eq!(heard + shed, total);
    (shed, commands)
}

#[tokio::test]
async fn a_peer_that_does_not_read_is_told_its_loss_and_keeps_its_commands() {
    let site = Site::start("");
    let ((peer, open), client) = (stopped_peer(&site).await, site.client().await);
    let body = "x".repeat(100_000);
    for number in 0..400 {
        publish(&client, if number == 200 { "set" } else { "pub" }, "/a", &body).await;
    }
    open.send_replace(true);
    let (shed, commands) = tally(&peer, 400).await;
    assert!(shed > 0 && commands == 1, "{shed} {commands}");
    assert_eq!(site.bus.broker().stats().outbound.shed.total(), u64::from(shed));
}

#[tokio::test]
async fn a_peer_that_does_not_read_lags_and_is_given_no_expired_command() {
    let site = Site::start("");
    let ((peer, open), client) = (stopped_peer(&site).await, site.client().await);
    let body = "x".repeat(100_000);
    for _ in 0..25 {
        publish(&client, "pub", "/a", &body).await;
    }
    client
        .send(&Message::new("set", "/a").deadline(Instant::now() + Duration::from_millis(100)))
        .await
        .unwrap();
    publish(&client, "pub", "/a", "last").await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    until("it lags", || site.sample("fims_client_lag_seconds{name=\"fims-gateway") >= 0.2);
    open.send_replace(true);
    assert_eq!(tally(&peer, 27).await, (1, 0));
}

#[tokio::test]
async fn a_command_that_expires_in_the_gateway_is_dropped_and_counted() {
    let site = Site::start("");
    let ((peer, open), client) = (stopped_peer(&site).await, site.client().await);
    let body = "x".repeat(100_000);
    for _ in 0..25 {
        let command =
            Message::new("set", "/a").body(&body).deadline(Instant::now() + Duration::from_secs(2));
        client.send(&command).await.unwrap();
    }
    tokio::time::sleep(Duration::from_millis(2100)).await;
    open.send_replace(true);
    assert!(tally(&peer, 25).await.0 > 1);
    assert_eq!(site.sample("fims_gateway_expired_total{direction=\"to_peer\"}"), 1.0);
}

#[tokio::test]
async fn a_time_out_crosses_the_gateway_both_ways() {
    let site = Site::start("--writable /");
    let (peer, client) = (site.peer(&["/a"]).await, site.client().await);
    let mut requests = client.subscribe("/b").await.unwrap();
    let _call = peer.start(["set", "/b", ""], 50_000).await;
    let left = requests.receive().await.unwrap().unwrap().deadline().unwrap() - Instant::now();
    assert!((20..=50).contains(&left.as_secs()), "{left:?}");

    let _pending = client.start_request(&Message::new("get", "/a"), Duration::from_secs(50)).await;
    publish(&client, "set", "/a", "").await;
    for expected in [20_000..=50_000, 0..=0] {
        let Some(Ok(Received::Message(request, _))) = peer.0.receive().await else { panic!() };
        let request = root_as_bus(&request.message).unwrap().content_as_message().unwrap();
        assert!(expected.contains(&request.timeoutMs()), "{request:?}");
    }
}

#[tokio::test]
async fn a_request_that_waited_for_a_stopped_gateway_past_its_time_out_is_not_sent() {
    let site = Site::start("--writable /a");
    let (peer, client) = (site.peer(&[]).await, site.client().await);
    let mut heard = client.subscribe("/a").await.unwrap();
    site.gateway.signal(Signal::STOP);
    let late = peer.start(["set", "/a", "late"], 100).await;
    let _in_time = peer.start(["set", "/a", "in time"], 60_000).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    site.gateway.signal(Signal::CONT);
    assert_eq!(status(late.wait().await), Status::TimedOut);
    let first = tokio::time::timeout(PATIENCE, heard.receive()).await.unwrap().unwrap().unwrap();
    assert!(
        first.body() == b"in time" && (first.deadline().unwrap() - Instant::now()).as_secs() < 59
    );
    assert_eq!(site.sample("fims_gateway_expired_total{direction=\"from_peer\"}"), 1.0);
}
