//! Very many clients, or very many subscriptions.

use fims_client::Features;

use crate::resources::allow_descriptors;
use crate::server::Server;

#[test]
fn at_scale_the_counters_come_whole_although_the_backlogs_have_no_room() {
    allow_descriptors(3000);
    let server = Server::with("auto", &["--total-backlog-bytes", "64KiB"]);
    let uris = (0..40).map(|n| format!("/{n:0240}")).collect::<Vec<_>>();
    let uris: Vec<_> = uris.iter().map(String::as_str).collect();
    let _crowd: Vec<_> = (0..2000).map(|_| server.listener(&uris)).collect();
    let asking = server.client("asking", Features::STATS);
    for _ in 0..2 {
        let clients = asking.stats().unwrap().clients;
        assert_eq!((clients.len(), clients[0].subscriptions), (2001, 40));
        assert!((1..40).contains(&clients[0].uris.len()));
    }
}

#[test]
fn at_scale_a_crowd_that_leaves_at_once_hears_nothing_more_and_leaves_nothing_behind() {
    allow_descriptors(2000);
    let server = Server::with("auto", &["--workers", "1"]);
    let uris: Vec<_> = (0..255).map(|n| format!("/c/{n}")).collect();
    let uris: Vec<_> = uris.iter().map(String::as_str).collect();
    let (mut bystander, mut sender) = (server.listener(&["/c/7"]), server.raw());
    let crowd: Vec<_> = (0..1000).map(|_| server.listener(&uris)).collect();
    // Not counted earlier, as the broker's threads may still be opening theirs when it listens.
    let descriptors = server.descriptors() - crowd.len();
    server.while_stopped(|| drop(crowd));
    server.stats_when("all have gone", |stats| stats.clients.len() == 3);
    sender.send("pub", "/c/7", b"1");
    sender.sync();
    assert_eq!(bystander.receive().body, b"1");
    assert_eq!(server.stats().outbound.deliveries, 1);
    fims_testkit::until("their descriptors are closed", || server.descriptors() == descriptors);
}
