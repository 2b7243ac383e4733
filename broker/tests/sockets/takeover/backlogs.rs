//! What version 2 of the hand-over carries of a backlog, and what becomes of that in version 1.

use super::channel::Relay;
use super::take_over;
use crate::freshness::{heard, send_all, stopped, stopped_with};
use crate::raw::{number_in, numbered};
use crate::server::Server;

/// A takeover in which the old broker is told that the new one knows only version 1.
pub fn relay_version_1(old: &Server, flags: &[&str]) -> Relay {
    let mut relay = Relay::start(old, flags);
    let mut hello = relay.until("hello");
    hello.bytes = b"{\"hello\":{\"versions\":[1],\"supervisor\":null}}\n".into();
    relay.pass(hello);
    relay
}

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
    let newest = take_over(&mut newer, &[]);
    assert_eq!((shed.pub_too_old, newest.stats().outbound.shed), (1, shed));
    assert_eq!(heard(&mut slow), ["gap 3", "end"]);
    newest.logged("has caught up");
    assert!([new, newer, newest].iter().all(|later| !later.log().contains("is lagging")));
}

#[test]
fn shared_frames_stay_shared_and_version_1_is_refused_if_they_would_not_fit() {
    let flags = ["--total-backlog-bytes", "6MiB"];
    let mut old = Server::with("auto", &flags);
    let (mut stopped, mut sender) = ([(); 10].map(|()| old.listener(&["/a"])), old.raw());
    (0..500).for_each(|n| sender.send("pub", "/a", &numbered(n, 10_000)));
    sender.sync();
    let charged = old.stats().total_backlog_bytes;

    let mut relay = relay_version_1(&old, &flags);
    let refused = relay.until("refused");
    relay.pass(refused);
    relay.new.logged("only by sharing frames, which version 1 of the hand-over cannot carry");

    let new = take_over(&mut old, &flags);
    assert_eq!(new.stats().total_backlog_bytes, charged);
    for listener in &mut stopped {
        assert!(listener.collect(|frame| number_in(frame.body)).into_iter().eq(0..500));
    }
}

#[test]
fn pubs_that_are_shed_from_the_middle_during_the_copy_stay_shed_in_both_versions() {
    for is_version_1 in [false, true] {
        let old = Server::with("auto", &["--pub-age-max", "1ms"]);
        let (mut slow, mut sender) = (stopped_with(&old, !is_version_1), old.raw());
        send_all(&mut sender, &[["pub", "/site/alarm", "alarm"], ["pub", "/site/meter", "1"]]);
        let mut relay =
            if is_version_1 { relay_version_1(&old, &[]) } else { Relay::start(&old, &[]) };
        let copied = relay.until("copied");
        send_all(&mut sender, &[["pub", "/site/meter", "end"]]);
        old.stats_when("one is too old", |stats| stats.outbound.shed.pub_too_old == 1);
        relay.pass(copied);
        let commit = relay.until("commit");
        relay.pass(commit);
        relay.new.wait_until_listening();

        assert_eq!(heard(&mut slow), ["alarm", "gap 1", "end"]);
        let shed = relay.new.stats().outbound.shed;
        assert_eq!(
            [shed.pub_too_old, shed.backlog_full],
            [!is_version_1, is_version_1].map(u64::from)
        );
    }
}
