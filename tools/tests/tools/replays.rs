//! A replay sends no command unasked, invents no message, and keeps the true gaps.

use std::io::Write;

use crate::*;

fn logged(uri: &str, body: &str, time: &str) -> String {
    format!("\nMethod: pub\nUri: {uri}\nReplyTo: (null)\nBody: {body} \nTimestamp: {time}\n")
}

/// The exit code, each message's time and URI, and the errors.
fn plan(contents: &str) -> (i32, Vec<String>, String) {
    let bus = Bus::start();
    bus.folder.file("input", contents);
    let (code, output, errors) = fims(&bus, "replay input --dry-run --commands");
    let summary = |line: &str| line.trim().split(':').next().unwrap().replace(" pub", "");
    (code, output.lines().map(summary).collect(), errors)
}

#[test]
fn the_gap_is_true_whatever_the_clock_did() {
    for (first, second, gap, remark) in [
        ("2020-07-21 07:40:20.9000", "2020-07-21 07:40:20.10000", "0.001000", ""),
        ("2020-07-21 07:40:20.0", "2020-07-21 07:40:20.050", "0.050000", ""),
        ("1970-01-01 00:00:20.100000", "2026-07-21 07:40:20.100000", "0.000000", "set forward"),
        ("2020-07-21 07:40:20.100000", "2020-07-21 07:40:10.100000", "0.000000", "set back"),
        ("2024-03-10 01:59:59.500000", "2024-03-10 03:00:00.250000", "0.750000", "summer time"),
        ("2024-10-27 02:59:59.500000", "2024-10-27 02:00:00.250000", "0.750000", "summer time"),
        ("2024-03-12 01:59:59.500000", "2024-03-12 03:00:00.250000", "3600.750000", ""),
    ] {
        let (code, messages, errors) =
            plan(&(logged("/a", "1", first) + &logged("/b", "1", second)));
        assert_eq!((code, &messages[1]), (0, &format!("{gap} /b")), "{second}");
        assert!(errors.contains(remark) && errors.is_empty() == remark.is_empty(), "{errors}");
    }
}

#[test]
fn text_in_a_body_is_never_sent_as_a_command() {
    let time = "2020-07-21 07:40:20.100000";
    let inner = logged("/ess/start", "1", time);
    let bodies = [
        "seen:\nMethod: set\nUri: /ess/start\nBody: 1".to_owned(),
        format!("seen:{inner}"),
        format!("seen:{inner}{inner}{inner}"),
        format!("1 \nTimestamp: {time}\n{inner}"),
        format!(
            "1 \nTimestamp: {time}\n{}\n",
            r#"{"time":"2020-07-21T07:40:20Z","method":"set","uri":"/ess/start"}"#
        ),
    ];
    for body in bodies {
        let (code, messages, errors) =
            plan(&(logged("/logs", &body, time) + &logged("/after", "1", time)));
        assert_eq!((code, messages), (1, vec!["0.000000 /after".to_owned()]), "{body}");
        assert!(errors.contains("line 2: a message was skipped"), "{errors}");
    }
}

#[test]
fn a_pipe_is_as_safe_as_a_file_and_a_live_one_is_not_held_back() {
    let (bus, time) = (Bus::start(), "2020-07-21 07:40:20.100000");
    let mut listener = bus.listener("/");
    let mut replay = bus.command(FIMS, &["replay", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = replay.stdin.take().unwrap();
    input.write_all(logged("/live", "1", time).as_bytes()).unwrap();
    assert_eq!(listener.receive(Some(PATIENCE)).unwrap().uri, b"/live");
    let body = format!("1 \nTimestamp: {time}\n{}", logged("/ess/start", "1", time));
    let log = logged("/logs", &body, time) + &logged("/after", "1", time);
    input.write_all(log.as_bytes()).unwrap();
    assert_eq!(listener.receive(Some(PATIENCE)).unwrap().uri, b"/after");
    drop(input);
    assert_eq!(finish(replay).0, 1);
}

/// Records a `set`, a `pub` and a `pub` with a replyto, with no key.
fn record_three(bus: &Bus, sender: &Client) {
    let recorder = watch(bus, FIMS, "record file -n3");
    let publication = Message::new("pub", "/a");
    for message in [Message::new("set", "/a"), publication, publication.replyto("/old")] {
        sender.send(&message.body("87")).unwrap();
    }
    assert_eq!(finish(recorder).0, 0);
}

/// The exit code, each method, replyto and body that the listener gets, and the errors.
fn replay_to(bus: &Bus, listener: &mut Client, flags: &str) -> Outcome {
    let (code, _, errors) = fims(bus, &format!("replay file {flags}"));
    listener.flush().unwrap();
    let heard = std::iter::from_fn(|| match listener.receive(Some(Duration::ZERO)) {
        Err(fims_client::Error::TimedOut) => None,
        heard => heard.map(|it| Some([it.method, it.replyto, it.body, b" "].concat())).unwrap(),
    });
    (code, String::from_utf8(heard.flatten().collect()).unwrap(), errors)
}

#[test]
fn commands_and_replytos_are_sent_only_when_asked_for() {
    let bus = Bus::start();
    record_three(&bus, &bus.client());
    let mut listener = bus.listener("/a");
    let skipped = "fims: commands skipped: 1; --commands sends them too\n";
    let outcome = replay_to(&bus, &mut listener, "--speed=max");
    assert_eq!(outcome, (0, "pub87 pub87 ".into(), skipped.into()));
    assert_eq!(replay_to(&bus, &mut listener, "--commands"), printed("set87 pub87 pub/old87 "));
    let (_, plan, errors) = fims(&bus, "replay file --dry-run");
    assert!(plan.starts_with("  0.000000 pub /a") && errors == skipped, "{plan}");
    bus.folder.file("file", r#"{"time":"2020-07-21T07:40:20Z","method":"publish","uri":"/a"}"#);
    let outcome = replay_to(&bus, &mut listener, "--speed=max");
    assert_eq!(assert_exits(outcome, 1, "there is no pub"), "");
}

#[test]
fn a_sealed_body_is_sealed_afresh_or_reported() {
    let bus = Bus::start();
    record_three(&bus, &bus.sealing().connect().unwrap());
    bus.folder.file("other", [b'8'; 64]);
    let mut listener = fims_testkit::subscribed(&bus.sealing(), "/a");
    for (flags, expected_code, expected, report) in [
        ("--key-file=key --commands", 0, "set87 pub87 pub/old87 ", ""),
        ("--key-file=key --commands", 0, "set87 pub87 pub/old87 ", ""),
        ("--key-file=key", 0, "pub87 pub87 ", "commands skipped: 1"),
        ("--key-file=other", 1, "", "line 3: a message was skipped: its body cannot be opened"),
        ("--key-file=", 1, "pub87 ", "line 4: a message was skipped: it is sealed"),
        ("--commands", 1, "pub87 pub/old87 ", "line 2: a message was skipped: it is sealed"),
    ] {
        let heard = assert_exits(replay_to(&bus, &mut listener, flags), expected_code, report);
        assert_eq!(heard, expected, "{flags}");
    }
}

#[test]
fn a_replay_that_was_stopped_sends_no_burst() {
    const GAP: Duration = Duration::from_millis(50);
    let bus = Bus::start();
    let times = (0..10).map(|step| format!("2020-07-21 07:40:20.{:06}", step * GAP.as_micros()));
    bus.folder.file("input", times.map(|time| logged("/a", "1", &time)).collect::<String>());
    let mut listener = bus.listener("/a");
    let replay = bus.command(FIMS, &["replay", "input"]).spawn().unwrap();
    listener.receive(Some(PATIENCE)).unwrap();
    signal(&replay, &[Signal::STOP]);
    let mut left = 9u32;
    // There is nothing to wait for but the time at which all were due.
    while listener.receive(Some(10 * GAP)).is_ok() {
        left -= 1;
    }
    let resumed = Instant::now();
    signal(&replay, &[Signal::CONT]);
    assert_eq!(finish(replay), printed(""));
    assert!(resumed.elapsed() >= left.saturating_sub(2) * GAP);
}
