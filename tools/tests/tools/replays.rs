//! A replay invents no command, and keeps the true gaps.

use rustix::process::{Pid, Signal, kill_process};

use crate::*;

fn logged(uri: &str, body: &str, time: &str) -> String {
    format!("\nMethod: set\nUri: {uri}\nReplyTo: (null)\nBody: {body} \nTimestamp: {time}\n")
}

/// The exit code, each message's time and URI, and the errors.
fn plan(contents: &str) -> (i32, Vec<String>, String) {
    let bus = Bus::start();
    bus.folder.file("input", contents);
    let (code, output, errors) = bus.run(FIMS, &["replay", "input", "--dry-run"]);
    let summary = |line: &str| line.trim().split(':').next().unwrap().replace(" set", "");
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
fn a_replay_that_was_stopped_sends_no_burst() {
    const GAP: Duration = Duration::from_millis(50);
    let bus = Bus::start();
    let times = (0..10).map(|step| format!("2020-07-21 07:40:20.{:06}", step * GAP.as_micros()));
    bus.folder.file("input", times.map(|time| logged("/a", "1", &time)).collect::<String>());
    let mut listener = bus.listener("/a");
    let replay = bus.command(FIMS, &["replay", "input"]).spawn().unwrap();
    listener.receive(Some(PATIENCE)).unwrap();
    kill_process(Pid::from_child(&replay), Signal::STOP).unwrap();
    let mut left = 9u32;
    // There is nothing to wait for but the time at which all were due.
    while listener.receive(Some(10 * GAP)).is_ok() {
        left -= 1;
    }
    let resumed = Instant::now();
    kill_process(Pid::from_child(&replay), Signal::CONT).unwrap();
    assert_eq!(finish(replay), printed(""));
    assert!(resumed.elapsed() >= left.saturating_sub(2) * GAP);
}
