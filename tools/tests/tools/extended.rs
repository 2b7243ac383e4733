//! `fims last` and `fims wait`, and listening and asking beyond a plain subscription.

use std::process::Command;

use fims_testkit::Script;
use fims_wire::{Dialect, Frame};

use crate::*;

fn retaining() -> Bus {
    let bus = Bus::start_with(|config, _| config.retain = vec!["/".into()]);
    let client = bus.client();
    for (uri, body) in [("/ess/1/kw", "old"), ("/ess/1/kw", "5"), ("/ess/2/kw", "6"), ("/pv", "7")]
    {
        client.send(&Message::new("pub", uri).body(body)).unwrap();
    }
    client.flush().unwrap();
    bus
}

#[test]
fn last_prints_the_values_with_their_ages_or_drops_them() {
    let bus = retaining();
    let (code, text, _) = fims(&bus, "last");
    assert_eq!((code, text.matches("(last value, ").count(), text.lines().count()), (0, 3, 3));
    let (_, text, _) = fims(&bus, "last /ess/*/kw --json");
    let lines = json_lines(&text);
    assert!(lines.len() == 2 && lines[0]["body"] == "5" && lines[1]["age_ms"].is_u64(), "{text}");
    assert_eq!(fims(&bus, "last --drop").0, 2);
    assert_eq!(fims(&bus, "last --drop /ess").2, "fims: last values dropped: 2\n");
    assert!(fims(&bus, "last /ess").2.contains("no last value there"));
    assert!(fims(&bus, "stats").1.contains("4 = 1 kept + 1 replaced + 2 dropped"));
    assert_exits(fims(&bus, "last /ess_*"), 1, "a * must be a whole segment");
}

#[test]
fn listen_begins_with_the_last_values_or_shares_the_work() {
    let bus = retaining();
    let follower = watch(&bus, FIMS, "listen /pv --last -n2");
    let members = [(); 2].map(|()| watch(&bus, FIMS, "listen /pv --group g -n1"));
    assert_eq!(["send pub /pv 8", "send pub /pv 9"].map(|line| fims(&bus, line).0), [0, 0]);
    let text = finish(follower).1;
    assert!(text.lines().map(|line| line.contains("last value")).eq([true, false]), "{text}");
    let mut ends = members.map(|member| finish(member).1.trim_end().chars().last());
    ends.sort_unstable();
    assert_eq!(ends, [Some('8'), Some('9')]);
}

#[test]
fn watching_the_bus_does_not_hide_that_nobody_serves_a_command() {
    let bus = Bus::start();
    let commands = [
        (FIMS, "listen -n2"),
        (FIMS, "listen /a -n2"),
        (FIMS, "listen /a --passive -n2"),
        (FIMS, "record file /a -n2"),
        (LISTEN, "-u/a -n2"),
        (TRIGGER, "-s /a -e 1 -s /a -e 2"),
    ];
    let watchers = commands.map(|(tool, it)| watch(&bus, tool, it));
    assert_eq!(fims(&bus, "wait /a --timeout 20ms").0, 1);
    for command in ["request set /a 1 --timeout 1m", "send set /a 2"] {
        assert_exits(fims(&bus, command), 1, "nobody subscribes to /a");
    }
    assert_eq!(watchers.map(|watcher| finish(watcher).0), [0; 6]);
}

#[test]
fn only_a_command_needs_a_responder_which_may_leave_at_once() {
    let bus = Bus::start();
    for (method, code) in [("pub", 0), ("publish", 1), ("get", 1), ("del", 1)] {
        assert_eq!(bus.run(FIMS, &["send", method, "/a"]).0, code, "{method}");
    }
    let member = watch(&bus, FIMS, "listen /a --group g -n1");
    assert_eq!(fims(&bus, "send set /a 5"), printed(""));
    assert!(finish(member).1.ends_with(" set /a from fims send: 5\n"));

    let mut responder = bus.listener("/b");
    let caller = bus.command(FIMS, &words("request get /b --timeout 1m")).spawn().unwrap();
    let replyto = responder.receive(Some(PATIENCE)).unwrap().replyto.escape_ascii().to_string();
    assert_eq!(bus.run(FIMS, &["send", "set", &replyto, "87"]), printed(""));
    assert_eq!(finish(caller), printed("87\n"));
}

#[test]
fn the_originals_server_gets_plain_subscriptions_and_commands() {
    for (tool, name, line, said) in [
        (LISTEN, "fims_listen", "-n1", "Body:         87"),
        (FIMS, "fims listen", "listen /a -n1", "pub /a from fims_server: 87"),
        (FIMS, "fims record", "record - -n1", r#""body":"87""#),
        (FIMS, "fims send", "send set /a 87", "does not tell whether anyone heard it"),
    ] {
        let server = |accept: &dyn Fn() -> Script| {
            let server = accept();
            server.shake_hands(name);
            let method = Frame::parse(&server.hear(), Dialect::Long).unwrap().method.to_vec();
            assert_eq!(method, if name == "fims send" { b"set" } else { b"sub" });
            if method == b"sub" {
                server.say_frame(b"", b"SUCCESS");
                server.say_frame(b"pub", b"87");
            }
            assert!(server.hear().is_empty());
        };
        Script::play(server, |socket| {
            let ran =
                Command::new(tool).args(words(line)).env("FIMS_SOCKET", socket).output().unwrap();
            let text = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
            assert!(ran.status.success() && text.contains(said), "{text}");
        });
    }
}

#[test]
fn wait_waits_for_the_broker_and_then_for_a_responder() {
    let mut bus = Bus::start();
    let briefly = "wait /db --timeout 50ms";
    // On a busy machine the time may run out while it connects.
    until(
        "it names the URI",
        || matches!(fims(&bus, briefly), (1, _, errors) if errors.contains("/db has no responder")),
    );
    assert_eq!(fims(&bus, "wait /db/*").0, 2);
    bus.stop();
    let waiting = bus.command(FIMS, &["wait", "/db/a"]).spawn().unwrap();
    assert_eq!(fims(&bus, briefly).0, 1);
    bus.start_again();
    until("it has connected", || bus.broker().stats().clients.len() == 1);
    let _database = bus.listener("/db");
    assert_eq!(finish(waiting).0, 0);
}

#[test]
fn request_all_prints_every_reply() {
    let mut bus = Bus::start();
    let echoes = ["-u/v -b1", "-u/v -b2"].map(|line| watch(&bus, ECHO, line));
    let (code, text, _) = fims(&bus, "request get /v --all --count=2 --timeout=1m");
    assert!(code == 0 && ["1\n2\n", "2\n1\n"].contains(&&*text), "{text}");
    assert_eq!(fims(&bus, "request get /v --all -n3 --timeout 300ms").0, 1);
    let _silent = bus.listener("/silent");
    assert_eq!(fims(&bus, "request get /silent --all --timeout=20ms").0, 1);
    bus.stop();
    echoes.into_iter().for_each(|echo| drop(finish(echo)));
}
