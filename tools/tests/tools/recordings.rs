//! `fims record` and `fims replay`.

use std::io::Write;

use fims_client::OwnedFrame;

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

fn dry_run(bus: &Bus, contents: impl AsRef<[u8]>) -> Outcome {
    bus.folder.file("input", contents);
    fims(bus, "replay input --dry-run --json")
}

fn received(client: &mut Client, count: usize) -> Vec<OwnedFrame> {
    (0..count).map(|_| client.receive(Some(PATIENCE)).unwrap().to_owned_frame()).collect()
}

#[test]
fn a_recording_replays_byte_for_byte() {
    let bus = Bus::start();
    let (recorder, mut listener) = (watch(&bus, FIMS, "record file"), bus.listener("/"));
    let every_byte: Vec<u8> = (0..=255).cycle().take(400_000).collect();
    let bodies: [&[u8]; 4] = [b"", b"(null)", "\"grün\"\r\n\0\u{9b}".as_bytes(), &every_byte];
    let sender = bus.listener("/unused");
    let message = Message::new("set", b"/a/\xff").replyto("/me").username("ops");
    bodies.iter().for_each(|body| sender.send(&message.body(body)).unwrap());
    let originals = received(&mut listener, 4);
    let written = || std::fs::read(bus.folder.path().join("file")).unwrap_or_default();
    let lines = || memchr::memchr_iter(b'\n', &written()).count();
    until("it writes while the bus is quiet", || lines() >= 5);
    signal(&recorder, &[Signal::INT]);
    assert_eq!(finish(recorder), (0, String::new(), "fims: messages recorded: 4\n".into()));

    assert_eq!(fims(&bus, "replay file --speed max --commands"), printed(""));
    assert_eq!(received(&mut listener, 4), originals);
    assert!(fims(&bus, "record file").2.contains("File exists"));
}

#[test]
fn a_replay_keeps_the_timing_and_a_dry_run_sends_nothing() {
    let bus = Bus::start();
    bus.folder.file("file", RECORDING);
    let plan = fims(&bus, "replay file --dry-run --speed=2 --commands").1;
    assert_eq!(plan.lines().last(), Some("  0.150000 get /a from fims_send as root replyto /me"));
    assert_eq!(bus.broker().stats().inbound.received, 0);
    let started = Instant::now();
    assert_eq!(fims(&bus, "replay file --commands"), printed(""));
    assert!(started.elapsed() >= Duration::from_millis(300));
    assert_eq!(bus.broker().stats().inbound.unrouted, 3);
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
    let output = assert_exits(dry_run(&bus, older.collect::<Vec<_>>().join("\n")), 0, "");
    assert!(output.contains(r#""uri":"/a/b","body":"-5"}"#) && output.lines().count() == 4);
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
    let (listen, mut listener) = (watch(&bus, LISTEN, "-n3"), bus.listener("/"));
    for body in ["  padded ", "a\r\nb\r", "Timestamp: never\nMethod: x\nBody: y"] {
        bus.run(SEND, &["-mset", "-u/a", "-nops", body]);
    }
    bus.folder.file("log", finish(listen).1);
    let originals = received(&mut listener, 3);
    assert_eq!(fims(&bus, "replay log --speed=max --commands"), printed(""));
    assert_eq!(received(&mut listener, 3), originals);
}

#[test]
fn what_cannot_be_read_is_reported_by_line_and_costs_only_itself() {
    let bus = Bus::start();
    let log = LOG.replace('$', " ");
    let check = |contents: &str, code, messages, report: &str| {
        let output = assert_exits(dry_run(&bus, contents), code, report);
        assert_eq!(output.lines().count() - 1, messages, "{report}");
    };
    let skipped = |line: u32, why: &str| format!("line {line}: a message was skipped: {why}");
    // Each of these slips costs one of the three messages.
    for (text, right, wrong, report) in [
        (RECORDING, "\"-5\"}", "\"-5", &*skipped(2, "")),
        (RECORDING, "\"body\":\"-5\"", "\"Body\":\"-5\"", "unknown field `Body`"),
        (RECORDING, "\"set\"", "\"sub\"", &skipped(2, "a method that")),
        (RECORDING.trim_end(), "\"/me\"", "\"/me\",\"x\":1", "unknown field `x`"),
        (RECORDING, "\"/me\"", "5", "expected a string"),
        (RECORDING, ":\"get", ":\u{a0}\"get", "it has a no-break space"),
        (RECORDING, "\n{", "\n\u{200b}{", "it has a zero-width space"),
        (RECORDING, "{\"time\":\"2024-05-15T09:41:10.438965Z\"", "{'time':'x'", &skipped(2, "")),
        (RECORDING, "\n{", "\n> {", &skipped(2, "it is neither")),
        (&log, " get", "\u{a0}get", "line 22 has a no-break space"),
        (&log, " /me", "\u{a0}/me", "line 24 has a no-break space"),
        (&log, " -5", "\u{a0}-5", "line 7 has a no-break space"),
        (&log, " 09:41:10.7", "\u{a0}09:41:10.7", "it has a no-break space"),
        (&log, "Method:       set\n", "", &skipped(2, "")),
        (&log, "ReplyTo:      /me", "Uri: /b", "one of its fields twice"),
    ] {
        check(&text.replacen(right, wrong, 1), 1, 2, report);
    }
    for stray in ["Receive Timeout.", "{stray}"] {
        let text = log.replace("\n\nMethod:       get", &format!("\n{stray}\nMethod: get"));
        check(&text, 0, 3, "line 21: it is no part");
    }
    check(&log.replace("my program", "my\u{a0}program").replace("-5", "\u{a0}"), 0, 3, "");
    check(&log.replace('\n', " \n"), 0, 3, "line 8: spaces seem to have been added");
    check(&RECORDING[..RECORDING.len() - 20], 1, 2, &skipped(4, "the last line is cut off"));
    check(&log[..log.len() - 30], 1, 2, &skipped(22, "the last message is cut"));
    let unended = log.replace("Timestamp:    2024-05-15 09:41:10.438965\n", "");
    check(&unended, 1, 1, &skipped(9, "it may be text in the body of the message on line 2"));
    check(&format!("{}\n{RECORDING}", "x".repeat(9 << 20)), 1, 3, &skipped(1, "it is longer"));
    check(&RECORDING.replace(":1}", ":2,\"more\":0}"), 1, 0, "line 1: this is version 2");
    check("some other file\n", 1, 0, "there is no message in");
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
    let peak_kib = peak_kib(&replay);
    drop(input);
    assert_eq!(finish(replay), printed(""));
    assert!(peak_kib < 20_000, "{peak_kib} KiB");
    assert_eq!(bus.broker().stats().inbound.unrouted, 100_000);
}
