//! What the hand-over carries of a backlog.

use super::channel::Relay;
use super::take_over;
use crate::freshness::{heard, send_all, stopped};
use crate::server::Server;

#[test]
fn ages_and_lag_go_on_from_where_they_were() {
    let mut old = Server::start("auto");
    let mut slow = stopped(&old);
    send_all(
        &mut old.raw(),
        &[["set", "/site", "old"], ["pub", "/site", "1"], ["pub", "/site", "end"]],
    );
    old.logged("is lagging");
    let mut new = take_over(&mut old, &[]);
    assert!(new.stats().clients[0].lag_ms >= 2000);
    let mut newer = take_over(&mut new, &["--pub-age-max=2s", "--command-age-max=2s"]);
    let shed =
        newer.stats_when("all are old", |stats| stats.outbound.shed.total() == 3).outbound.shed;
    let newest = take_over(&mut newer, &["--drop=age-limits"]);
    assert_eq!((shed.pub_too_old, newest.stats().outbound.shed), (1, shed));
    assert_eq!(heard(&mut slow), ["gap 3", "end"]);
    newest.logged("has caught up");
    assert!([new, newer, newest].iter().all(|later| !later.log().contains("is lagging")));
}

#[test]
fn pubs_that_are_shed_from_the_middle_during_the_copy_stay_shed() {
    let old = Server::with("auto", &["--pub-age-max", "1ms"]);
    let (mut slow, mut sender) = (stopped(&old), old.raw());
    send_all(&mut sender, &[["pub", "/site/alarm", "alarm"], ["pub", "/site/meter", "1"]]);
    let mut relay = Relay::start(&old, &["--drop=age-limits"]);
    let copied = relay.until("copied");
    send_all(&mut sender, &[["pub", "/site/meter", "end"]]);
    old.stats_when("one is too old", |stats| stats.outbound.shed.pub_too_old == 1);
    relay.pass(copied);
    relay.through("commit");
    relay.new.wait_until_listening();

    assert_eq!(heard(&mut slow), ["alarm", "gap 1", "end"]);
    assert_eq!(relay.new.stats().outbound.shed.pub_too_old, 1);
}
