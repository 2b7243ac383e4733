//! A successor that lacks flags of the running broker.

use fims_testkit::Folder;

use super::channel::{End, Relay};
use super::take_over;
use crate::server::Server;

#[test]
fn whatever_would_be_lost_is_refused_before_the_pause_unless_it_is_dropped_by_name() {
    let folder = Folder::default();
    let rules = folder.file("access", "[[allow]]\neveryone = true\nsend = ['/']");
    let access = format!("--access-file={}", rules.display());
    let key = format!("--legacy-key-file={}", folder.legacy_key_file().display());
    let both = ["--retain=/a", "--retain=/b"];
    let cases: [(&[&str], &[&str], &str, &str); 7] = [
        (&[&access], &[], "has --access-file", "access-rules"),
        (&[&key], &["--legacy-key-file="], "has --legacy-key-file", "legacy-key"),
        (&["--pub-age-max=1s"], &["--drop=last-values"], "has --pub-age-max", "age-limits"),
        (&["--command-age-max=1s"], &["--pub-age-max=1s"], "has --command-age-max", "age-limits"),
        (&both, &[], "at /b/1, which this one would not keep", "last-values"),
        (&both, &both[..1], "give it every --retain", "last-values"),
        (&both, &["--retain=/", "--retain-bytes=100"], "raise --retain-bytes", "last-values"),
    ];
    for (theirs, ours, why, loss) in cases {
        let mut first = Server::with("epoll", theirs);
        let mut sender = first.raw();
        sender.send("pub", "/b/1", b"1");
        sender.ask(b"");
        let mut second = take_over(&mut first, theirs);

        let mut relay = Relay::start(&second, ours);
        relay.through(if loss == "last-values" { "copied" } else { "offer" });
        assert!(relay.to_new.receive().is_none(), "it went on");
        assert_eq!(relay.new.exit_status().code(), Some(1));
        assert!(relay.new.logged(why).ends_with(&format!("or else --drop {loss}")));
        drop(relay);
        take_over(&mut second, &[ours, &["--drop", loss]].concat());
    }
}

#[test]
fn a_value_that_comes_after_the_copy_is_not_lost_either() {
    let old = Server::with("epoll", &["--retain=/a"]);
    let (mut sender, mut relay) = (old.raw(), Relay::start(&old, &[]));
    let pause = relay.until("pause");
    sender.send("pub", "/a", b"1");
    sender.sync();
    relay.pass(pause);
    relay.through("totals");
    relay.new.logged("has a last value at /a");
    drop(relay);
    assert_eq!(old.stats().last_values.kept, 1);
}

#[test]
fn a_successor_that_skips_no_fields_is_offered_no_new_one() {
    let old = Server::with("epoll", &["--pub-age-max=1s"]);
    let mut end = End::to_old(&old);
    end.send(b"{\"hello\":{\"versions\":[1,2],\"supervisor\":null}}\n", &[]);
    let offer = end.receive().unwrap().fields;
    assert!(offer["version"] == 2 && offer.get("safeguards").is_none(), "{offer}");
}
