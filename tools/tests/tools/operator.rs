//! The `fims` command, apart from recordings.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use crate::terminal::Terminal;
use crate::*;

#[test]
fn send_takes_its_body_from_a_word_a_file_or_standard_input() {
    let bus = Bus::start();
    let mut listener = bus.listener("/a");
    bus.folder.file("body", b"\xff\0");
    assert_eq!(fims(&bus, "send set /a -5"), printed(""));
    assert_eq!(fims(&bus, "send set /a -f body"), printed(""));
    let mut child =
        bus.command(FIMS, &["send", "set", "/a", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"two\nlines\n").unwrap();
    assert_eq!(finish(child), printed(""));
    for body in [&b"-5"[..], b"\xff\0", b"two\nlines\n"] {
        assert_eq!(listener.receive(Some(PATIENCE)).unwrap().body, body);
    }
    assert_eq!([fims(&bus, "send set").0, fims(&bus, "send sub /a").0], [2, 1]);
}

#[test]
fn a_wrong_uri_or_an_invisible_character_exits_2_with_the_cause() {
    let bus = Bus::start();
    let cases = ["send set", "send pub", "request get", "wait", "listen", "last", "record file"]
        .into_iter()
        .flat_map(|it| {
            [(format!("{it} a/b"), "begins with /"), (format!("{it} /a\u{200b}"), "U+200B")]
        })
        .chain(
            ["send\u{a0}pub /a", "send pub\u{a0} /a", "listen -mpub\u{a0}"]
                .map(|it| (it.into(), "no-break")),
        )
        .chain([("send /ess/kw 5".into(), "begins with /"), ("send pub /a -n ops".into(), "'-n'")]);
    for (line, cause) in cases {
        assert_exits(fims(&bus, &line), 2, cause);
    }
    assert_eq!(bus.broker().stats().inbound.received, 0);
}

#[test]
fn request_prints_the_reply_or_fails_with_the_cause() {
    let bus = Bus::start();
    let (mut echo, _silent) = (watch(&bus, ECHO, "-u/a"), bus.listener("/silent"));
    assert_eq!(fims(&bus, "request get /a 87"), printed("87\n"));
    assert_eq!(json(&bus, "request get /a 87 --json")["process_name"], "fims_echo");
    for (uri, timeout, cause) in
        [("/nobody", "1m", "nobody subscribes to /nobody"), ("/silent", "20ms", "timed out")]
    {
        assert_exits(bus.run(FIMS, &["request", "get", uri, "--timeout", timeout]), 1, cause);
    }
    echo.kill().unwrap();
    echo.wait().unwrap();
}

#[test]
fn listen_shows_any_body_safely_on_one_line() {
    let bus = Bus::start();
    let as_text = watch(&bus, FIMS, "listen /a -mset -n2");
    let as_json = watch(&bus, FIMS, "listen /a -mset -n2 --json");
    let sender = bus.listener("/b");
    for (method, body) in
        [("pub", &b"left out"[..]), ("set", b"gr\xc3\xbcn\nx"), ("set", b"\x1b[2J\xff")]
    {
        sender.send(&Message::new(method, "/a/\x07").username("ops").body(body)).unwrap();
    }
    let text = finish(as_text).1;
    let lines: Vec<_> = text.lines().map(|line| line.split_once(' ').unwrap().1).collect();
    let bodies = [r"grün\nx", "(5 bytes) 1b5b324aff"];
    assert_eq!(lines, bodies.map(|body| format!(r"set /a/\x07 from test as ops: {body}")));
    assert!(finish(as_json).1.ends_with("\"body\":{\"base64\":\"G1sySv8=\"}}\n"));
}

#[test]
fn stats_lists_clients_and_the_requests_that_nobody_received() {
    let bus = Bus::start();
    let client = bus.listener("/a//b");
    for (method, uri) in
        [("set", "/lost\n"), ("pub", "/unwanted"), ("get", "/other"), ("set", "/lost\n")]
    {
        client.send(&Message::new(method, uri)).unwrap();
    }
    client.flush().unwrap();
    let stats = json(&bus, "stats --json");
    assert_eq!(stats["clients"][0]["uris"][0], "/a/b");
    assert_eq!(stats["clients"][0]["pid"], std::process::id());
    let unheard = stats["unheard"].as_array().unwrap().iter();
    let unheard: Vec<_> = unheard.map(|one| format!("{} {}", one["uri"], one["count"])).collect();
    assert_eq!(unheard, [r#""/lost\\n" 2"#, r#""/other" 1"#]);
    let text = fims(&bus, "stats").1;
    assert_has(&text, &["+ 4 unrouted", "0  /a/b\n", r"set /lost\n  from test"]);

    (0..100).for_each(|number| client.send(&Message::new("get", &format!("/{number}"))).unwrap());
    client.flush().unwrap();
    assert_eq!(bus.broker().stats().unheard.len(), 20);
}

#[test]
fn top_names_a_stopped_subscriber() {
    let bus = Bus::start();
    assert!(fims(&bus, "top").2.contains("needs a terminal"));
    let (_stopped, sender) = (bus.listener("/a"), bus.listener("/b"));
    (0..50).for_each(|_| sender.send(&Message::new("pub", "/a").body(&[0; 100_000])).unwrap());
    sender.flush().unwrap();

    let verdict = format!("test (pid {}) is not reading", std::process::id());
    let mut top = Terminal::run(&bus, "top");
    top.wait_for(&["█", &verdict, "LAG", "and it lags by"]);
    top.quit();
}

#[test]
fn top_and_stats_show_a_lag_without_a_backlog_and_then_what_expired_or_was_never_read() {
    let bus = Bus::start();
    let (mut stopped, sender) = (bus.listener("/a"), bus.client());
    assert!(sender.request(&Message::new("set", "/a"), Duration::from_millis(500)).is_err());
    let mut top = Terminal::run(&bus, "top");
    top.wait_for(&["is behind: messages wait for it", "EXPIRED", "UNREAD"]);
    top.quit();
    let text = fims(&bus, "stats").1;
    let first: Vec<_> = text.split_once("SUBSCRIPTIONS\n").unwrap().1.split_whitespace().collect();
    assert!(["ms", "s"].contains(&first[6]) && first[7..9] == ["0", "B"], "{text}");

    assert!(matches!(stopped.receive(Some(PATIENCE)), Err(fims_client::Error::Expired { .. })));
    send_all(&sender, &[["set", "/a", "1"], ["set", "/a", "2"]]);
    drop(stopped);
    let sum = "Written     3 = 0 read or waiting + 1 expired + 2 left unread\n";
    until("both are counted", || fims(&bus, "stats").1.contains(sum));
}

#[test]
fn stats_says_that_a_request_timed_out_in_a_backlog() {
    let bus = Bus::start();
    let (mut stopped, sender) = (bus.listener("/a"), bus.client());
    (0..50).for_each(|_| sender.send(&Message::new("pub", "/a").body(&[0; 100_000])).unwrap());
    assert!(sender.request(&Message::new("set", "/a"), Duration::from_millis(200)).is_err());
    while stopped.receive(Some(PATIENCE)).is_ok() {}
    until("it is counted", || fims(&bus, "stats").1.contains("Shed        1 = 1 timed out\n"));
}

#[test]
fn keygen_makes_a_private_usable_key_and_replaces_none() {
    let bus = Bus::start();
    assert_ne!(json(&bus, "keygen 1 --json")["id"], json(&bus, "keygen 2 --json")["id"]);
    assert_eq!(bus.folder.path().join("1").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fims(&bus, "send pub /a --key-file=1"), printed(""));
    assert!(fims(&bus, "keygen 1").2.contains("File exists"));
}

#[test]
fn doctor_gives_a_fix_for_what_is_amiss_and_fails_without_a_broker() {
    let bus = Bus::start();
    let script = "ulimit -n 1024; exec \"$0\" doctor";
    let text = assert_exits(bus.run("sh", &["-c", script, FIMS]), 0, "");
    assert_has(&text, &["Fix: ulimit -Hn", "LimitNOFILE="]);
    let socket = &json(&bus, "doctor --json --socket=absent")[3];
    assert_eq!(socket["status"], "failure");
    assert_has(socket["fix"].as_str().unwrap(), &["start fims_server"]);
    std::fs::set_permissions(bus.folder.key_file(), PermissionsExt::from_mode(0o644)).unwrap();
    let (code, text, _) = fims(&bus, "doctor --key-file=key");
    assert!(code == 1 && text.contains("chmod o= key\n") && !text.contains("keygen"), "{text}");
    assert!(fims(&bus, "completions bash").1.contains("--dry-run"));
}

#[test]
fn doctor_names_the_brokers_driver_and_the_originals_tools() {
    let bus = Bus::start();
    std::os::unix::fs::symlink("/bin/sh", bus.folder.path().join("fims_send")).unwrap();
    std::os::unix::fs::symlink(LISTEN, bus.folder.path().join("fims_listen")).unwrap();
    let text =
        finish(bus.command(FIMS, &["doctor"]).env("PATH", bus.folder.path()).spawn().unwrap()).1;
    let driver = match bus.broker().driver().to_string().as_str() {
        "epoll" => "the broker uses epoll".to_owned(),
        name => format!("for the {name} driver"),
    };
    assert_has(&text, &[&driver, "/fims_send\"\n"]);
    assert!(!text.contains("fims_listen"), "{text}");
}

#[test]
fn stats_shows_who_has_a_lane_and_doctor_says_why_there_is_none() {
    let bus = Bus::start_with(|config, _| config.max_lanes = 1);
    let off = bus.run("sh", &["-c", "FIMS_LANE=off exec \"$0\" doctor", FIMS]).1;
    assert!(off.contains("none, as the client asked for none (FIMS_LANE=off)"), "{off}");
    let _on_lane = bus.client();
    assert!(fims(&bus, "stats").1.contains("Clients with a lane:\n  test (pid "));
    assert!(fims(&bus, "doctor").1.contains("none, as all 1 are in use (--max-lanes)"));
}

#[test]
fn run_refuses_a_setuid_program() {
    let bus = Bus::start();
    bus.folder.file("ours.so", fims_os::LIBFIMS_MARK);
    let mut program = bus.folder.file("program", "#!/bin/sh\necho it ran\n");
    // Only root can give a file away. For anyone else the host has such a program.
    match std::os::unix::fs::chown(&program, Some(1), None) {
        Ok(()) => std::fs::set_permissions(&program, PermissionsExt::from_mode(0o4755)).unwrap(),
        Err(_) => program = which::which("su").unwrap(),
    }
    let outcome = fims(&bus, &format!("run --library ours.so {} --version", program.display()));
    assert_eq!(assert_exits(outcome, 126, "the program is setuid"), "");
}

#[test]
fn trigger_times_two_conditions() {
    let bus = Bus::start();
    let sender = bus.listener("/unused");
    let send = |messages: &[[&str; 3]]| {
        for [method, uri, body] in messages {
            sender.send(&Message::new(method, uri).body(body)).unwrap();
        }
    };
    let child = watch(&bus, TRIGGER, "-p /a/k -g 5 -s /b -e 1");
    send(&[
        ["set", "/b", "1"],
        ["set", "/a", r#"{"k":9}"#],
        ["pub", "/a", r#"{"k":4.9999}"#],
        ["pub", "/a", r#"{"other":9}"#],
        ["pub", "/a/below", r#"{"K":5}"#],
        ["set", "/b", "not a number"],
        ["set", "/b", r#"{"Value":true}"#],
    ]);
    let (code, output, errors) = finish(child);
    let expected = "Subscribed to URI 1: '/a' and URI 2: '/b' \nAwaiting pubs on URI 1: /a for k \n\
                    URI 1 received - START TIMER \nURI 2 received - STOP TIMER \nElapsed Time: ";
    assert!(code == 0 && output.starts_with(expected) && output.ends_with(" ms \n"), "{output}");
    assert!(errors.lines().count() == 2 && errors.contains("/a has no number for k"), "{errors}");

    let child = watch(&bus, TRIGGER, "-s /a -l -5 -p /k -e 1.005");
    send(&[["set", "/a", "-5.0009"], ["pub", "/", r#"{"k":1.0059}"#]]);
    assert!(finish(child).1.contains("\nAwaiting sets on URI 1: /a. \n"));
    assert_eq!([bus.run(TRIGGER, &["-s", "/a"]).0, bus.run(TRIGGER, &["-s"; 8]).0], [1, 1]);
}
