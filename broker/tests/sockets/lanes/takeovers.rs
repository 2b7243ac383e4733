//! Lanes through takeovers.

use fims_client::Features;

use super::{next_number, on_lane, send};
use crate::server::Server;
use crate::takeover::{Relay, take_over};

on_each_driver!(lanes_go_on_with_what_waits_in_them);

fn lanes_go_on_with_what_waits_in_them(driver: &str) {
    let mut old = Server::start(driver);
    let mut stopped = on_lane(&old, Features::empty(), &["/a"]);
    let sender = on_lane(&old, Features::empty(), &[]);
    send(&sender, 0..5000, 1000);
    // It keeps the lanes that it inherits.
    let new = std::thread::scope(|scope| {
        scope.spawn(|| send(&sender, 5000..10_000, 10));
        take_over(&mut old, &["--io", driver, "--no-lane"])
    });
    (0..10_000).for_each(|n| assert_eq!(next_number(&mut stopped), n));
    send(&sender, 0..1, 1);
    assert_eq!(next_number(&mut stopped), 0);
    assert_eq!(new.stats().clients.iter().filter(|one| one.has_lane).count(), 2);
}

#[test]
fn a_lane_that_is_granted_during_the_copy_is_carried() {
    let old = Server::start("auto");
    let mut relay = Relay::start(&old, &[]);
    let copied = relay.until("copied");
    let mut listener = on_lane(&old, Features::empty(), &["/a"]);
    relay.pass(copied);
    relay.through("commit");
    relay.new.wait_until_listening();
    relay.new.raw().send("set", "/a", b"7");
    assert_eq!(next_number(&mut listener), 7);
}
