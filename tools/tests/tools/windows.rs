//! Reading a part of a recording, by time, URI and method.

use crate::*;

/// A `pub` of the hour to `/ess/1/soc` and a `set` to `/site` each hour, from 03:00 until 04:00 on the
/// next day. It is both the file `file` and the black box `box`, with a block for every second hour.
fn a_day() -> Bus {
    let bus = Bus::start();
    let lines = (3..=28).map(|hour| {
        let (seconds, body) = (f64::from(hour - 3) * 3600.0, hour.to_string());
        recorded(seconds, "pub /ess/1/soc meter", &body) + &recorded(seconds, "set /site hmi", "")
    });
    bus.folder.file("file", lines.collect::<String>());
    // From a pipe, each message comes with a tick.
    let script = "cat file | $0 record box --rotate-time 5h -r -";
    assert_exits(bus.run("sh", &["-c", script, FIMS]), 0, "recorded: 52");
    bus
}

fn hours(text: &str) -> String {
    text.lines().map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_time_is_read_as_people_write_it_and_a_day_is_chosen_from_the_recording() {
    let bus = a_day();
    for (flags, zone, expected) in [
        ("--from=2024-05-15T05:00:00Z|--to=2024-05-15T08:00+01:00", "UTC", "5 6 7"),
        ("--from=2024-05-15 05:00|--to=6:00", "UTC", "5 6"),
        ("--from=2024-05-16|--to=01:30:00", "UTC", "24 25"),
        ("--from=03:30", "UTC", "28"),
        ("--from=03:30", "UTC-2", "26 27 28"),
        ("--from=23:00|--to=00:00", "UTC", "23 24"),
        ("--to=04:30", "UTC", "3 4"),
        ("--from=05:00|--duration=150min", "UTC", "5 6 7"),
        ("--from=05:00|-n2", "UTC", "5 6"),
        ("--from=10min ago", "UTC", ""),
    ] {
        for recording in ["file", "box"] {
            let mut command = bus.command(FIMS, &["listen", "/ess/*/soc", "-r", recording]);
            let outcome = finish(command.args(flags.split('|')).env("TZ", zone).spawn().unwrap());
            let note = if expected.is_empty() { "no message is selected" } else { "" };
            assert_eq!(hours(&assert_exits(outcome, 0, note)), expected, "{recording} {flags}");
        }
    }
    for (line, code, cause) in [
        ("listen -r box --from 23:00", 0, "reading from 2024-05-15 23:00:00.000 to the end"),
        ("listen -r box --from 05/06/2024", 2, "expected a time such as"),
        ("listen -r box --from 03:12+02:00", 2, "expected a time such as"),
        ("listen -r box --from 2024-05-16 --to 2024-05-15", 1, "--to is before --from"),
        ("listen -r - --from 03:00", 1, "give the time with its date"),
        ("listen --from 03:00", 2, "--recording"),
        ("listen -r box /ess_*", 2, "a * must be a whole segment"),
        ("record file --force -r file", 1, "is the recording that is to be read"),
    ] {
        assert_exits(fims(&bus, line), code, cause);
    }
}

#[test]
fn a_replay_takes_a_folder_times_and_filters() {
    let bus = a_day();
    let mut listener = bus.listener("/");
    let line = "replay box /ess --from 10:00 --to 11:00 --commands";
    assert_exits(fims(&bus, &format!("{line} --speed max")), 0, "");
    let heard = [(); 2].map(|()| listener.receive(Some(PATIENCE)).unwrap().body.to_vec());
    assert_eq!((heard, bus.broker().stats().inbound.routed), ([b"10", b"11"].map(Vec::from), 2));
    let plan = fims(&bus, &format!("{line} --dry-run")).1;
    assert_eq!(plan.split_whitespace().step_by(6).collect::<Vec<_>>(), ["0.000000", "3600.000000"]);
    assert_eq!(
        fims(&bus, "replay box -mset --commands --dry-run").1.matches("set /site").count(),
        26
    );
}

#[test]
fn only_a_loss_that_touches_the_window_counts() {
    let bus = Bus::start();
    let run = |seconds: [f64; 2]| {
        bus.folder.file("run", seconds.map(|it| recorded(it, "pub /a meter", "1")).concat());
        assert_eq!(fims(&bus, "record box/ -r run").0, 0);
    };
    [[0.0, 60.0], [600.0, 660.0]].into_iter().for_each(run);
    let [first, rest] = [&[0.0, 60.0], &[600.0, 660.0]]
        .map(|part| part.map(|it| recorded(it, "pub /a meter", "1")).concat());
    bus.folder.file("file", format!("{first}{{\"torn\n{rest}"));
    for (window, code) in [
        ("03:00 --to 03:00:30", 0),
        ("03:00 --to 03:02", 1),
        ("03:04 --to 03:05", 1),
        ("03:09", 1),
        ("03:10:30", 0),
    ] {
        for recording in ["box", "file"] {
            let outcome = fims(&bus, &format!("uris -r {recording} --from {window}"));
            assert_eq!(outcome.0, code, "{recording} {window}: {outcome:?}");
        }
    }
}

#[test]
fn info_says_the_same_of_either_format_and_goes_on_after_what_is_no_recording() {
    let bus = a_day();
    bus.folder.file("letter", "Dear all,\n");
    let text =
        assert_exits(fims(&bus, "info file letter absent box --json"), 1, "letter is no recording");
    let summaries: Vec<Value> = serde_json::from_str(&text).unwrap();
    assert!(summaries.len() == 2 && summaries[1]["files"].as_u64() > Some(3), "{text}");
    for summary in summaries {
        assert_eq!(
            [&summary["first"], &summary["last"]],
            ["2024-05-15T03:00:00.000000Z", "2024-05-16T04:00:00.000000Z"]
        );
        assert_eq!([&summary["messages"], &summary["duration_ms"]], [52, 25 * 3_600_000]);
        assert_eq!(summary["uris"], json!({"/ess/1/soc": 26, "/site": 26}));
        assert_eq!(summary["senders"], json!({"meter": 26, "hmi": 26}));
    }
}
