//! Access rules, with clients that the kernel knows as other users.

use fims_client::{Client, Error, Features, Message, Options, Subscription};
use rustix::process::{Gid, Signal, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tempfile::NamedTempFile;

use crate::server::{PATIENCE, Server, command, eventually};

on_each_driver!(
    sending_is_by_prefix_method_and_replyto,
    a_subscription_hears_only_what_is_allowed,
    patterns_last_values_presence_and_waiting_keep_to_the_rules,
    member_of_sees_supplementary_groups_and_groups_does_not,
    a_reload_reaches_open_connections_and_a_bad_file_changes_nothing,
);

const RULES: &str = r#"
[[allow]]
users = [0]
subscribe = ["/"]
send = ["/"]
stats = true

[[allow]]
users = [2001]
send = ["/meter"]
methods = ["pub"]

[[allow]]
groups = [3000]
subscribe = ["/meter/a", "/site"]
send = ["/site"]
replyto = ["/_reply", "/hmi"]

[[allow]]
member_of = [4000]
send = ["/shift"]
"#;

const METER: [u32; 2] = [2001, 2001];
const PANEL: [u32; 2] = [2002, 3000];
const STRANGER: [u32; 2] = [3000, 2001];

/// Gives `None`, loudly, where this process cannot become another user.
fn start(driver: &str) -> Option<(Server, NamedTempFile)> {
    if !rustix::process::geteuid().is_root() {
        fims_testkit::skip("a test of the access rules, which needs root");
        return None;
    }
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, RULES).unwrap();
    let server = Server::with(
        driver,
        &["--socket-mode=0666", "--retain=/", "--access-file", file.path().to_str().unwrap()],
    );
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(server.socket.parent().unwrap(), open).unwrap();
    Some((server, file))
}

fn connect(server: &Server, user: [u32; 2]) -> Client {
    connect_in(server, user, Vec::new())
}

fn connect_in(server: &Server, [uid, gid]: [u32; 2], groups: Vec<u32>) -> Client {
    let options =
        Options::new("other").socket(&server.socket).answer_timeout(PATIENCE).reconnect(false);
    let connect = move || {
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        set_thread_groups(&groups.into_iter().map(Gid::from_raw).collect::<Vec<_>>()).unwrap();
        set_thread_res_gid(gid, gid, gid).unwrap();
        set_thread_res_uid(uid, uid, uid).unwrap();
        options.features(Features::BATCH | Features::STATS).connect().unwrap()
    };
    std::thread::spawn(connect).join().unwrap()
}

fn so_far(client: &mut Client) -> Vec<String> {
    client.flush().unwrap();
    let next = || match client.receive(Some(std::time::Duration::ZERO)) {
        Err(Error::TimedOut) => None,
        Err(Error::Denied { uri, .. }) => Some(format!("denied {}", uri.escape_ascii())),
        other => Some(other.unwrap().uri.escape_ascii().to_string()),
    };
    std::iter::from_fn(next).collect()
}

fn sending_is_by_prefix_method_and_replyto(driver: &str) {
    let Some((server, _rules)) = start(driver) else { return };
    let mut witness = server.listener(&["/"]);
    let cases = [
        (METER, "pub", "/meter/a", "", true),
        (METER, "pub", "meter//a/", "", true),
        (METER, "set", "/meter/a", "", false),
        (METER, "publish", "/meter/a", "", false),
        (METER, "pub", "/meter2", "", false),
        (METER, "pub", "//site/meter", "", false),
        (METER, "pub", "/meter/a", "/hmi", false),
        (PANEL, "set", "/site/mode", "hmi//1", true),
        (PANEL, "get", "/site/mode", "/breaker", false),
        (PANEL, "get", "/site/mode", "/", false),
        (PANEL, "set", "/meter/a", "", false),
        (STRANGER, "pub", "/meter/a", "", false),
        (STRANGER, "get", "/site", "", false),
    ];
    for (user, method, uri, replyto, is_allowed) in cases {
        let mut client = connect(&server, user);
        client.send(&Message::new(method, uri).replyto(replyto)).unwrap();
        assert_eq!(so_far(&mut client).is_empty(), is_allowed, "{user:?} {method} {uri} {replyto}");
        assert_eq!(witness.uris_so_far().len(), usize::from(is_allowed));
    }
    // Frames that would be routed alike are still judged one by one.
    let mut meter = connect(&server, METER);
    let mut batch = meter.batch();
    for uri in ["/meter/a", "/meter2", "/meter/b"] {
        batch.send(&Message::new("pub", uri)).unwrap();
    }
    drop(batch);
    assert_eq!(so_far(&mut meter), ["denied /meter2"]);
    assert_eq!(witness.uris_so_far(), ["/meter/a", "/meter/b"]);
    assert!(matches!(
        meter.request(&Message::new("pub", "/meter"), PATIENCE),
        Err(Error::Denied { .. })
    ));

    assert!(matches!(meter.stats(), Err(Error::Refused(text)) if text == "Not allowed: stats"));
    let inbound = server.stats().inbound;
    assert_eq!((inbound.denied, inbound.control_denied), (12, 1));
    server.logged("uid 2001 and gid 2001, was denied set to /meter/a");
    server.logged("\"/breaker\": no rule lets it name that replyto");
}

fn member_of_sees_supplementary_groups_and_groups_does_not(driver: &str) {
    let Some((server, _rules)) = start(driver) else { return };
    for (gid, groups, uri, is_allowed) in [
        (4000, vec![], "/shift", true),
        (5000, vec![4000], "/shift", true),
        (5000, (3001..=4000).collect(), "/shift", true),
        (5000, vec![3000], "/shift", false),
        (5000, vec![3000], "/site", false),
    ] {
        let mut client = connect_in(&server, [5000, gid], groups);
        client.send(&Message::new("set", uri)).unwrap();
        assert_eq!(so_far(&mut client).is_empty(), is_allowed, "{gid} {uri}");
    }
}

fn a_subscription_hears_only_what_is_allowed(driver: &str) {
    let Some((server, _rules)) = start(driver) else { return };
    let (mut panel, mut root) = (connect(&server, PANEL), server.raw());
    let uris = ["/meter", "/meter/a/1", "/meter/ab", "//site", "/secret", "/_reply/other/1"];
    let mut heard_with = |panel: &mut Client, list: &[&str]| {
        let outcome = panel.subscribe(list.iter().copied());
        uris.iter().for_each(|uri| root.send("set", uri, b""));
        root.sync();
        (outcome.err().map(|error| error.to_string()), so_far(panel))
    };
    assert_eq!(heard_with(&mut panel, &["/"]), (None, vec!["/meter/a/1".into(), "//site".into()]));
    assert_eq!(heard_with(&mut panel, &["//meter"]), (None, vec!["/meter/a/1".into()]));
    for denied in ["/secret", "/meter/ab", "/_reply"] {
        let refusal = format!("the broker refused: Not allowed: {denied}");
        assert_eq!(
            heard_with(&mut panel, &["/site", denied]),
            (Some(refusal), vec!["/meter/a/1".into()])
        );
    }
    let mut stranger = connect(&server, STRANGER);
    assert!(heard_with(&mut stranger, &["/"]).0.is_some());
    assert_eq!(heard_with(&mut stranger, &["/_reply/other"]), (None, vec![]));

    let mut responder = server.client("responder", Features::empty());
    responder.subscribe(["/site"]).unwrap();
    let request = panel.start_request(&Message::new("get", "/site"), PATIENCE).unwrap();
    responder.receive(Some(PATIENCE)).unwrap().reply("87").unwrap();
    assert_eq!(request.wait().unwrap().body(), b"87");
    server.logged("uid 2002 and gid 3000, was denied reading /secret");
}

fn patterns_last_values_presence_and_waiting_keep_to_the_rules(driver: &str) {
    let Some((server, _rules)) = start(driver) else { return };
    let (mut root, mut panel) = (server.raw(), connect(&server, PANEL));
    let mut publish_all = || {
        let uris = ["/_reply/a", "/meter/a", "/meter/b/a", "/secret/a", "/site/a", "/site/b"];
        uris.iter().for_each(|uri| root.send("pub", uri, b""));
        root.sync();
    };
    publish_all();
    panel.subscribe([Subscription::to("/*/a").with_last_values().group("g")]).unwrap();
    publish_all();
    assert_eq!(so_far(&mut panel), ["/meter/a", "/site/a"].repeat(2));
    assert_eq!(panel.last_values(["/"]).unwrap().count(), 3);
    let is_refused = |outcome: Result<(), Error>| matches!(outcome, Err(Error::Refused(_)));
    for uri in ["/secret/*", "/meter/b", "/_reply/*", "/_bus", "/_bus/*"] {
        assert!(is_refused(panel.subscribe([Subscription::to(uri).passive()])), "{uri}");
        assert!(is_refused(panel.last_values([uri]).map(drop)), "{uri}");
    }
    assert!(is_refused(panel.wait_for_responder("/secret", PATIENCE)));
    let meter = connect(&server, METER);
    meter.wait_for_responder("/meter/a", PATIENCE).unwrap();
    assert!(is_refused(meter.last_values(["/meter"]).map(drop)));
    // Dropping a value takes the right to replace it.
    for uri in ["/", "/*/a", "/meter/a"] {
        assert!(is_refused(panel.drop_last_values([uri]).map(drop)), "{uri}");
    }
    assert_eq!(meter.drop_last_values(["/meter/*"]).unwrap(), 2);
    assert!(connect(&server, [0, 0]).last_values(["/_bus"]).unwrap().count() >= 4);
}

fn a_reload_reaches_open_connections_and_a_bad_file_changes_nothing(driver: &str) {
    let Some((server, rules)) = start(driver) else { return };
    let (mut panels, mut root) = ([(); 3].map(|()| connect(&server, PANEL)), server.raw());
    panels.iter().for_each(|panel| panel.subscribe(["/"]).unwrap());
    let mut all_hear = |expected: &str| {
        ["/site", "/new"].iter().for_each(|uri| root.send("pub", uri, b""));
        root.sync();
        panels.each_mut().map(so_far).iter().all(|heard| heard == &[expected])
    };
    std::fs::write(&rules, RULES.replace("stats = true", "stats = yes")).unwrap();
    server.signal(Signal::HUP);
    assert!(server.logged("the old rules stay").contains("line 6"));
    assert!(all_hear("/site"));

    std::fs::write(&rules, RULES.replace("\"/site\"", "\"/new\"")).unwrap();
    server.signal(Signal::HUP);
    eventually("the new rules hold", || all_hear("/new").then_some(()));
    panels[0].send(&Message::new("set", "/site")).unwrap();
    assert_eq!(so_far(&mut panels[0]), ["denied /site"]);
}

#[test]
fn a_subscription_that_the_rules_take_away_is_told_once_and_spoils_no_later_list() {
    let rules =
        |heard| format!("[[allow]]\neveryone = true\nsend = [\"/\"]\nsubscribe = [{heard}]\n");
    let folder = fims_testkit::Folder::default();
    let file = folder.file("rules", rules(r#""/a", "/b", "/c""#));
    let server = Server::with("auto", &["--access-file", file.to_str().unwrap()]);
    let (mut told, mut plain) = (server.raw(), server.listener(&["/a"]));
    told.negotiate("revoked");
    told.subscribe(&["/", "/a", "/b"]);
    for (heard, revoked) in [(r#""/b", "/c""#, "/a"), (r#""/c""#, "/b")] {
        std::fs::write(&file, rules(heard)).unwrap();
        server.signal(Signal::HUP);
        let notice = told.receive();
        assert_eq!((notice.method, notice.uri), (&b"sub+revoked"[..], revoked.as_bytes()));
    }
    told.sync();
    plain.subscribe(&["/a", "/c"]);
    assert_eq!(plain.ask(&crate::raw::list(&["/b"])), "Not allowed: /b");
}

fn check(contents: impl AsRef<[u8]>) -> Result<(), String> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let mut command = command(&file.path().with_extension("socket"), &["--check", "--access-file"]);
    let output = command.arg(file.path()).output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_file_is_taken_however_it_was_saved_or_refused_with_its_line() {
    assert_eq!(check(format!("\u{feff}{}", RULES.trim().replace('\n', " \r\n"))), Ok(()));
    assert_eq!(check(RULES.replace("\"pub\"", "\"pub\", \"publish\", \"own\"")), Ok(()));
    let cases = [
        ("send = [\"/meter\"]", "Send = [\"/meter\"]", "line 10: unknown field `Send`"),
        ("[\"/meter\"]", "\"/meter\"", "line 10: invalid type"),
        ("[\"/meter\"]", "[\"meter\"]", "line 10: \"meter\" is no prefix"),
        ("[\"/meter\"]", "[\"/meter/*\"]", "line 10: \"/meter/*\" is no prefix"),
        ("\"pub\"", "\"PUB\"", "line 11: case matters in a method"),
        ("\"pub\"", "\"pub, set\"", "line 11: \"pub, set\" is no method"),
        ("\"pub\"", "\"publish\"", "line 11: \"publish\" does not allow \"pub\""),
        ("\"pub\"", "\"pub\u{200b}\"", "U+200B"),
        ("methods = ", "methods\u{a0}= ", "U+00A0"),
        ("/meter/a", "/meter/a\u{a0}", "U+00A0"),
        ("[2001]", "[\"no such user\"]", "line 9: there is no user"),
        ("[3000]", "[-1]", "line 14: -1 is no group id"),
        ("users = [2001]", "", "line 8: this rule is for nobody"),
        ("send = [\"/meter\"]", "", "line 8: methods limits send"),
        ("/meter/a", "/meter@a", "line 15: \"/meter@a\" cannot be subscribed to"),
        (RULES, "# nothing", "it has no [[allow]] rule"),
    ];
    for (old, new, cause) in cases {
        let refusal = check(RULES.replace(old, new)).unwrap_err();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    assert!(check(b"\xff\xfe[\0").unwrap_err().contains("line 1: the text is not UTF-8"));
}

#[test]
fn a_stored_file_with_a_near_miss_still_opens() {
    let folder = fims_testkit::Folder::default();
    let file = folder.file("rules", RULES.replace("\"pub\"", "\"publish\""));
    let server = Server::with("epoll", &["--access-file", file.to_str().unwrap()]);
    assert!(server.logged("none of the usual methods").contains("line 11: \"publish\""));
}
