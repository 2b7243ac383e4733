//! `fims record` and `fims replay`.

use std::io::Write;

use fims_client::{Message, OwnedFrame};
use rustix::process::{Pid, Signal, kill_process};

use crate::*;

/// Version 1, which every later release must read.
const RECORDING: &str = r#"{"fims_recording":1}
{"time":"2024-05-15T09:41:10.438965Z","method":"set","uri":"/a/b","process_name":"fims_send","username":"root","body":"-5"}
{"time":"2024-05-15T09:41:10.688965Z","method":"pub","uri":"/a","process_name":"my program","username":"root","body":"{\n  \"Method:\": 1\n\n}\n"}
{"time":"2024-05-15T09:41:10.738965Z","method":"get","uri":"/a","replyto":"/me","process_name":"fims_send","username":"root"}
"#;

/// The same, as `fims_listen` prints it. A `$` stands for a space at the end of a line.
const LOG: &str = r#"
Method:       set
Uri:          /a/b
ReplyTo:      (null)
Process Name: fims_send$
Username:     root
Body:         -5$
Timestamp:    2024-05-15 09:41:10.438965

Method:       pub
Uri:          /a
ReplyTo:      (null)
Process Name: my program$
Username:     root
Body:         {
  "Method:": 1

}
$
Timestamp:    2024-05-15 09:41:10.688965

Method:       get
Uri:          /a
ReplyTo:      /me
Process Name: fims_send$
Username:     root
Body:         (null)$
Timestamp:    2024-05-15 09:41:10.738965
"#;

fn dry_run(bus: &Bus, contents: impl AsRef<[u8]>) -> (i32, String, String) {
    bus.folder.file("input", contents);
    bus.run(FIMS, &["replay", "input", "--dry-run", "--json"])
}

fn received(client: &mut Client, count: usize) -> Vec<OwnedFrame> {
    (0..count).map(|_| client.receive(Some(PATIENCE)).unwrap().to_owned_frame()).collect()
}

#[test]
fn a_recording_replays_byte_for_byte() {
    let bus = Bus::start();
    let (recorder, mut listener) =
        (bus.spawn_subscribed(bus.command(FIMS, &["record", "file"])), bus.listener("/"));
    let every_byte: Vec<u8> = (0..=255).cycle().take(400_000).collect();
    let bodies: [&[u8]; 4] = [b"", b"(null)", "\"grün\"\r\n\0\u{9b}".as_bytes(), &every_byte];
    let sender = bus.listener("/unused");
    for body in bodies {
        sender
            .send(&Message::new("set", b"/a/\xff").replyto("/me").username("ops").body(body))
            .unwrap();
    }
    let originals = received(&mut listener, 4);
    let lines = || {
        std::fs::read(bus.folder.path().join("file"))
            .unwrap_or_default()
            .split(|&byte| byte == b'\n')
            .count()
    };
    until("it writes while the bus is quiet", || lines() >= 6);
    kill_process(Pid::from_child(&recorder), Signal::INT).unwrap();
    assert_eq!(finish(recorder), (0, String::new(), "fims: messages recorded: 4\n".into()));

    assert_eq!(bus.run(FIMS, &["replay", "file", "--speed", "max", "--commands"]), printed(""));
    assert_eq!(received(&mut listener, 4), originals);
    assert!(bus.run(FIMS, &["record", "file"]).2.contains("File exists"));
}

#[test]
fn a_replay_keeps_the_timing_and_a_dry_run_sends_nothing() {
    let bus = Bus::start();
    bus.folder.file("file", RECORDING);
    let plan = bus.run(FIMS, &["replay", "file", "--dry-run", "--speed=2", "--commands"]).1;
    assert_eq!(plan.lines().last(), Some("  0.150000 get /a from fims_send as root replyto /me"));
    assert_eq!(bus.broker().stats().inbound.received, 0);
    let started = Instant::now();
    assert_eq!(bus.run(FIMS, &["replay", "file", "--commands"]), printed(""));
    assert!(
        started.elapsed() >= Duration::from_millis(300)
            && bus.broker().stats().inbound.unrouted == 3
    );
}

#[test]
fn every_ordinary_variant_reads_alike() {
    let bus = Bus::start();
    let (log, trimmed) = (LOG.replace('$', " "), LOG.replace('$', ""));
    for text in [RECORDING, &log, &trimmed, log.trim_start(), &log.replace("ReplyTo", "REPLYTO")] {
        let variants = [
            text.to_owned(),
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\u{feff}{text}"),
            text.trim_end().into(),
        ];
        variants.iter().for_each(|variant| {
            assert_eq!(dry_run(&bus, variant), printed(RECORDING), "{variant:?}")
        });
    }
    let in_another_zone = RECORDING.replace("09:41:10.438965Z", "11:41:10.438965+02:00");
    assert_eq!(dry_run(&bus, in_another_zone), printed(RECORDING));
    let older =
        log.lines().filter(|line| !line.starts_with("Process") && !line.starts_with("Username"));
    let (code, output, _) = dry_run(&bus, older.collect::<Vec<_>>().join("\n"));
    assert!(
        code == 0 && output.contains(r#""uri":"/a/b","body":"-5"}"#) && output.lines().count() == 4
    );
}

#[test]
fn a_body_that_is_written_as_json_is_that_text() {
    let bus = Bus::start();
    let bodies = ["-5", "1.10", "true", r#"["AA=="]"#, r#"{"z": 1e400, "base64": "AA=="}"#];
    let line = |body: &str| RECORDING.replace("\"-5\"", body);
    for body in bodies {
        let quoted = serde_json::to_string(body).unwrap();
        assert_eq!(dry_run(&bus, line(body)), printed(&line(&quoted)));
    }
}

#[test]
fn what_fims_listen_prints_can_be_replayed() {
    let bus = Bus::start();
    let (listen, mut listener) =
        (bus.spawn_subscribed(bus.command(LISTEN, &["-n3"])), bus.listener("/"));
    for body in ["  padded ", "a\r\nb\r", "Timestamp: never\nMethod: x\nBody: y"] {
        bus.run(SEND, &["-mset", "-u/a", "-nops", body]);
    }
    bus.folder.file("log", finish(listen).1);
    let originals = received(&mut listener, 3);
    assert_eq!(bus.run(FIMS, &["replay", "log", "--speed=max", "--commands"]), printed(""));
    assert_eq!(received(&mut listener, 3), originals);
}

#[test]
fn what_cannot_be_read_is_reported_by_line_and_costs_only_itself() {
    let bus = Bus::start();
    let log = LOG.replace('$', " ");
    let cases = [
        (
            RECORDING[..RECORDING.len() - 20].to_owned(),
            1,
            2,
            "line 4: a message was skipped: the last line is cut off",
        ),
        (RECORDING.replace("\"-5\"}", "\"-5"), 1, 2, "line 2: a message was skipped"),
        (RECORDING.replace("\"body\":\"-5\"", "\"Body\":\"-5\""), 1, 2, "unknown field `Body`"),
        (
            RECORDING.replace("\"set\"", "\"sub\""),
            1,
            2,
            "line 2: a message was skipped: a method that",
        ),
        (RECORDING.trim_end().replace("\"/me\"", "\"/me\",\"x\":1"), 1, 2, "unknown field `x`"),
        (RECORDING.replace("\"/me\"", "5"), 1, 2, "expected a string"),
        (RECORDING.replace(":\"get", ":\u{a0}\"get"), 1, 2, "it has a no-break space"),
        (RECORDING.replacen("\n{", "\n\u{200b}{", 1), 1, 2, "it has a zero-width space"),
        (log.replace(" get", "\u{a0}get"), 1, 2, "line 22 has a no-break space"),
        (log.replace(" /me", "\u{a0}/me"), 1, 2, "line 24 has a no-break space"),
        (log.replace("my program", "my\u{a0}program").replace("-5", "\u{a0}"), 0, 3, ""),
        (log.replace(" -5", "\u{a0}-5"), 1, 2, "line 7 has a no-break space"),
        (log.replace(" 09:41:10.7", "\u{a0}09:41:10.7"), 1, 2, "it has a no-break space"),
        (RECORDING.replace(":1}", ":2,\"more\":0}"), 1, 0, "line 1: this is version 2"),
        (
            format!("{}\n{RECORDING}", "x".repeat(9 << 20)),
            1,
            3,
            "line 1: a message was skipped: it is longer",
        ),
        (
            log.replace("\n\nMethod:       get", "\nReceive Timeout.\nMethod: get"),
            0,
            3,
            "line 21: it is no part",
        ),
        (
            log.replace("\n\nMethod:       get", "\n{stray}\nMethod: get"),
            0,
            3,
            "line 21: it is no part",
        ),
        (
            log.replace("Timestamp:    2024-05-15 09:41:10.438965\n", ""),
            1,
            1,
            "line 9: a message was skipped: it may be text in the body of the message on line 2",
        ),
        (log.replace("Method:       set\n", ""), 1, 2, "line 2: a message was skipped"),
        (
            log[..log.len() - 30].to_owned(),
            1,
            2,
            "line 22: a message was skipped: the last message is cut",
        ),
        (
            RECORDING.replace("{\"time\":\"2024-05-15T09:41:10.438965Z\"", "{'time':'x'"),
            1,
            2,
            "line 2: a message was",
        ),
        (
            RECORDING.replacen("\n{", "\n> {", 1),
            1,
            2,
            "line 2: a message was skipped: it is neither",
        ),
        (log.replace("ReplyTo:      /me", "Uri: /b"), 1, 2, "one of its fields twice"),
        (log.replace('\n', " \n"), 0, 3, "line 8: spaces seem to have been added"),
        ("some other file\n".to_owned(), 1, 0, "there is no message in"),
    ];
    for (contents, expected_code, messages, report) in cases {
        let (code, output, errors) = dry_run(&bus, contents);
        assert!(errors.contains(report), "{report}: {errors}");
        assert_eq!((code, output.lines().count() - 1), (expected_code, messages), "{report}");
    }
    assert!(dry_run(&bus, b"\xff\xfe{\0").2.contains("UTF-16"));
}

#[test]
fn a_gigabyte_replays_in_constant_memory() {
    let bus = Bus::start();
    let mut replay =
        bus.command(FIMS, &["replay", "-", "--speed=max"]).stdin(Stdio::piped()).spawn().unwrap();
    let line =
        RECORDING.lines().nth(1).unwrap().replace("set", "pub").replace("-5", &"x".repeat(10_000))
            + "\n";
    let mut input = replay.stdin.take().unwrap();
    (0..100_000).for_each(|_| input.write_all(line.as_bytes()).unwrap());
    let status = std::fs::read_to_string(format!("/proc/{}/status", replay.id())).unwrap();
    let peak_kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    drop(input);
    assert_eq!(finish(replay), printed(""));
    assert!(peak_kib.parse::<u32>().unwrap() < 20_000, "{peak_kib} KiB");
    assert_eq!(bus.broker().stats().inbound.unrouted, 100_000);
}
