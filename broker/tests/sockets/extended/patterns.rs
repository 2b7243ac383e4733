use fims_client::{Features, Message, Subscription};

use super::{ask, both_ways, so_far};
use crate::raw::list;
use crate::server::Server;

on_each_driver!(a_wildcard_is_any_one_segment_also_in_a_batch);

fn a_wildcard_is_any_one_segment_also_in_a_batch(driver: &str) {
    both_ways(driver, &[], |server, connect| {
        let mut listener = connect("listener");
        listener.subscribe(["/c/*/kw", "/*/ess/kw", "/d/*"]).unwrap();
        // Frames that follow each other in a batch are routed without a search where that is safe.
        let uris =
            "/c/ess/kw /c/ess/kw/a /c/ess/kwh /c/ess /c/pv/kw /c/pv/x/kw /c/kw /d /d/e c//*/kw/";
        for sender in [connect("sender"), server.client("batch", Features::BATCH | Features::FLUSH)]
        {
            let mut batch = sender.batch();
            uris.split(' ').for_each(|uri| batch.send(&Message::new("pub", uri)).unwrap());
            batch.flush().unwrap();
            sender.flush().unwrap();
            let heard = so_far(&mut listener).concat();
            assert_eq!(heard, "/c/ess/kw /c/ess/kw/a /c/pv/kw /d/e c//*/kw/ ");
        }
    });
}

#[test]
fn a_bad_list_is_refused_with_its_cause_and_changes_nothing() {
    let server = Server::start("auto");
    let (mut listener, to) = (server.listener(&["/a"]), Subscription::from);
    let (deep, long) = ("/a".repeat(8) + "/*", "g".repeat(65));
    for (entry, cause) in [
        (to("/b/ess_*"), "a * must be a whole segment"),
        (to("/b/**"), "a * must be a whole segment"),
        (to("b/*"), "it must begin with /"),
        (to("/b/#"), "# is no wildcard here"),
        (to(&deep), "among the first 8 segments"),
        (to("/b").group(""), "a name is 1 to 64"),
        (to("/b").group(&long), "a name is 1 to 64"),
        (to("/b").group("two words"), "a name is 1 to 64"),
        (to("/b").group("g").passive(), "a passive member"),
    ] {
        for method in ["sub+list", "sub+last", "sub+drop"] {
            let verdict = ask(&mut listener, method, &[to("/c"), entry]);
            assert!(verdict.contains(cause), "{verdict}");
        }
    }
    for body in [&b"\0\x01"[..], b"\0\x01\0\x05/c", b"\0\x01\x10\x02/c", b"\0\x01\0\x02/cx"] {
        listener.send("sub+list", "", body);
        assert_ne!(listener.receive().body, b"SUCCESS");
    }
    assert_ne!(listener.ask(&list(&["/*"])), "SUCCESS");
    let mut sender = server.raw();
    ["/a", "/b", "/c"].iter().for_each(|uri| sender.send("pub", uri, b""));
    sender.sync();
    assert_eq!(listener.uris_so_far(), ["/a"]);
}

#[test]
fn the_worst_patterns_take_bounded_memory_and_are_heard_once() {
    let server = Server::start("auto");
    // Every mix of `a` and `*` in eight segments, so that a search follows each branch.
    let mix = |bits: u32| (0..8).map(|at| ["/a", "/*"][(bits >> at & 1) as usize]).collect();
    let patterns: Vec<String> = (1..256).map(mix).collect();
    let list: Vec<_> = patterns.iter().map(|one| Subscription::to(one).passive()).collect();
    let before = server.resident_kib();
    let mut listeners = [(); 40].map(|()| server.raw());
    for _ in 0..5 {
        listeners.iter_mut().for_each(|one| assert_eq!(ask(one, "sub+list", &list), "SUCCESS"));
    }
    let (mut sender, uri) = (server.raw(), "/a".repeat(100));
    sender.send("pub", &uri, b"");
    sender.sync();
    listeners.iter_mut().for_each(|one| assert_eq!(one.uris_so_far(), [&*uri]));
    assert!(server.resident_kib() < before + 32_000);
}
