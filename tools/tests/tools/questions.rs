//! `fims uris`, `fims who`, `fims requests` and the fields of `fims listen`.

use std::io::{BufWriter, Write};

use fims_client::Subscription;

use crate::terminal::Terminal;
use crate::*;

/// Each line without its time.
fn untimed(text: &str, time_words: usize) -> Vec<&str> {
    text.lines().map(|line| line.splitn(time_words + 1, ' ').last().unwrap()).collect()
}

/// These keys of each object, on one line.
fn columns(objects: &[Value], keys: &str) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let row = |object: &Value| words(keys).iter().map(|key| cell(&object[key])).collect::<Vec<_>>();
    objects.iter().map(|object| row(object).join(" ")).collect()
}

#[test]
fn uris_lists_what_is_sent_and_what_is_only_a_last_value() {
    let bus = Bus::start_with(|config, _| config.retain = vec!["/".into()]);
    let sender = bus.client();
    send_all(&sender, &[["pub", "/a/gone", "1"]]);
    let watchers = ["uris /a -n4 --json", "uris /a -n4"].map(|line| watch(&bus, FIMS, line));
    let messages = [
        ["pub", "/a//1/", "12"],
        ["pub", "/b", ""],
        ["get", "/a/1", ""],
        ["pub", "/a/\x1b", ""],
        ["pub", "/a/1", "345"],
    ];
    send_all(&sender, &messages);
    let [report, text] = watchers.map(|watcher| assert_exits(finish(watcher), 0, ""));
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        columns(report["uris"].as_array().unwrap(), "uri method messages bytes sender"),
        [r"/a/\x1b pub 1 0 test", "/a/1 get 1 0 test", "/a/1 pub 2 5 test", "/a/gone pub 0 0 test"]
    );
    assert_has(&text, &["RATE/s", r"/a/\x1b", "test    last value\n"]);
}

#[test]
fn the_live_table_marks_a_device_that_has_gone_quiet() {
    let bus = Bus::start();
    let (mut table, sender) = (Terminal::run(&bus, "uris"), bus.client());
    table.wait_for(&["Nothing has been heard yet"]);
    // However long the watcher is held up, it hears enough of these apart.
    for _ in 0..10 {
        send_all(&sender, &[["pub", "/meter", "1"]]);
        bus.stats_when("it is read", |stats| stats.clients.iter().all(|it| it.lag_ms == 0));
        std::thread::sleep(Duration::from_millis(40));
    }
    table.wait_for(&["Overdue: 1 of 1", "/meter", "OVERDUE, usually every"]);
    table.quit();
}

#[test]
fn uris_takes_rates_and_ages_from_the_recordings_own_time() {
    let bus = Bus::start();
    let lines = (0..=100).flat_map(|second| {
        let line =
            |message, is_sent: bool| is_sent.then(|| recorded(second.into(), message, "1234"));
        [
            line("pub /a/quiet meter", second <= 90),
            line("get /a/quiet hmi", second == 99),
            line("pub /a/slow meter", second % 20 == 10),
            line("pub /b meter", true),
        ]
    });
    bus.folder.file("file", lines.flatten().collect::<String>());
    let rows = |flags: &str| {
        let report = json(&bus, &format!("uris /a -r file --json{flags}"));
        columns(report["uris"].as_array().unwrap(), "uri age_ms period_ms is_overdue")
    };
    let ends =
        ["/a/quiet 10000 1000 true", "/a/quiet 1000 null false", "/a/slow 10000 20000 false"];
    assert_eq!(rows(""), ends);
    assert_eq!(rows(" -mpub --to 03:01:32.5")[0], "/a/quiet 2500 1000 false");
    let steady = &json(&bus, "uris /b -r file --json")["uris"][0];
    assert_eq!([&steady["messages_per_s"], &steady["bytes_per_s"]], [1.0, 4.0]);
}

#[test]
fn who_names_the_subscribers_by_kind_and_the_senders() {
    let bus = Bus::start();
    let client = |name: &str, subscription: Subscription<'_>| {
        let client = fims_client::Options::new(name).socket(&bus.socket).connect().unwrap();
        client.subscribe([subscription]).map(|()| client).unwrap()
    };
    let mut member = Subscription::to("/ess/*/kw");
    (member.group, member.pub_only) = (Some(&b"pool"[..]), true);
    let clients = [
        client("watcher", Subscription::to("/").passive()),
        client("part", Subscription::to("/ess/1/kw/a")),
        client("plant\x1b", Subscription::to("/ess")),
        client("member", member),
        client("other", Subscription::to("/ess/10")),
        client("presence", Subscription::to("/_bus")),
    ];
    let watcher = watch(&bus, FIMS, "who /ess/1/kw -n2 --json");
    send_all(&clients[4], &[["set", "/ess/1/kw", "5"], ["set", "/ess/2/kw", "5"]]);
    send_all(&clients[5], &[["set", "/ess/1/kw", "6"]]);
    let report: Value = serde_json::from_str(&assert_exits(finish(watcher), 0, "")).unwrap();
    assert_eq!(
        columns(report["subscribers"].as_array().unwrap(), "name kind group hears_part"),
        [
            r"plant\x1b responder null false",
            "member group pool false",
            "watcher passive null false",
            "part responder null true"
        ]
    );
    let senders = columns(report["senders"].as_array().unwrap(), "sender method messages");
    assert_eq!(senders, ["other set 1", "presence set 1"]);
    let text = fims(&bus, "who /ess/1/kw --duration 1ms").1;
    assert_has(&text, &["group pool, pubs only", "(a part of it)", "Nobody sent to it"]);
    until("the lag shows", || {
        json(&bus, "who /ess/1/kw --duration 1ms --json")["subscribers"][0]["lag_ms"] != 0
    });
}

#[test]
fn requests_pairs_a_reply_at_any_replyto_and_is_no_responder() {
    let bus = Bus::start();
    let mut echo = watch(&bus, ECHO, "-u/a/echo");
    let watchers = ["requests /a --json", "requests /a/none --timeout 50ms -n1 --unanswered"];
    let [all, unanswered] = watchers.map(|line| watch(&bus, FIMS, line));
    assert_eq!(fims(&bus, "request get /a/echo 1"), printed("1\n"));
    assert_eq!(bus.run(SEND, &words("-mset -u/a/echo -r/else/where 2")), printed("2\n"));
    assert_exits(fims(&bus, "request get /a/none"), 1, "nobody subscribes to /a/none");
    let text = assert_exits(finish(unanswered), 0, "answered: 0; unanswered: 1");
    assert_eq!(untimed(&text, 1), ["get /a/none from fims request: NO REPLY in 50ms"]);
    let mut rows = columns(
        &json_lines(&assert_exits(interrupt(all), 0, "answered: 2")),
        "sender method responder",
    );
    rows.sort();
    assert_eq!(
        rows,
        ["fims request get fims_echo", "fims request get null", "fims_send set fims_echo"]
    );
    echo.kill().unwrap();
    echo.wait().unwrap();
}

#[test]
fn requests_blames_the_right_one_and_says_what_it_cannot_know() {
    let bus = Bus::start();
    let gap = r#"{"time":"2024-05-15T03:00:41Z","notice":"3 messages were shed here"}"#;
    let lines = [
        (0.0, "get /a/dead hmi /me"),
        (1.0, "get /a/live hmi /me/"),
        (1.25, "set /me live"),
        (10.0, "get /a/slow hmi /_reply/1"),
        (10.5, "pub /_reply/1 noise"),
        (17.0, "set /_reply/1 slow"),
        (20.0, "set /_reply/2 quick"),
        (20.001, "get /a/early hmi /_reply/2"),
        (20.011, "set /_reply/2 second"),
        (30.0, "get /b hmi /me"),
        (30.1, "set /me b"),
        (40.0, "get /a/missed hmi /me"),
        (50.0, "get /a/last hmi /me"),
    ];
    let mut lines = lines.map(|(seconds, message)| recorded(seconds, message, "")).to_vec();
    lines.insert(12, format!("{gap}\n"));
    bus.folder.file("file", lines.concat());
    let text = assert_exits(fims(&bus, "requests /a -r file"), 1, "unanswered: 2; unknown: 2");
    let expected = [
        "get /a/live from hmi: answered by live in 250 ms (a guess, as /me is shared)",
        "get /a/dead from hmi: NO REPLY in 5s",
        "get /a/slow from hmi: NO REPLY in 5s",
        "get /a/slow from hmi: answered late by slow in 7.0 s",
        "get /a/early from hmi: answered by quick in 0",
        "get /a/early from hmi: also answered by second in 10 ms",
        "get /a/missed from hmi: unknown, as messages were missed meanwhile",
        "get /a/last from hmi: unknown, as it still waited at the end",
    ];
    assert_eq!(untimed(&text, 2), expected);
}

#[test]
fn under_access_rules_each_says_what_it_may_know_and_no_more() {
    let bus = Bus::start();
    allow_only(&bus, "subscribe = ['/a']\nsend = ['/']\nreplyto = ['/_reply']");
    let mut echo = watch(&bus, ECHO, "-u/a");
    let watchers = ["requests --timeout 50ms -n1", "who /a -n1", "uris -n1"];
    let [requests, who, uris] = watchers.map(|line| watch(&bus, FIMS, line));
    assert_eq!(fims(&bus, "request get /a 1"), printed("1\n"));
    assert_has(
        &assert_exits(finish(requests), 0, ""),
        &["unknown, as the access rules keep its reply"],
    );
    assert_has(&assert_exits(finish(who), 1, "cannot tell who hears it"), &["fims request"]);
    assert_has(&assert_exits(finish(uris), 0, ""), &["fims request"]);
    for line in ["uris /b", "requests /b", "export b.csv /b", "record box/ /b"] {
        assert_exits(fims(&bus, line), 1, "Not allowed: /b");
    }
    echo.kill().unwrap();
    echo.wait().unwrap();
}

#[test]
fn listen_prints_fields_or_changes_as_text_json_or_csv() {
    let bus = Bus::start();
    let flags = [
        "-fsoc -fcell.0.v",
        "--changes",
        "-fsoc -fmode --changes --csv",
        "--csv",
        "--changes --json",
    ];
    let watchers = flags.map(|flags| watch(&bus, FIMS, &format!("listen {flags}")));
    let first = r#"{"soc":87.50,"cell":[{"v":3}],"mode":"=1,\"2\""}"#;
    let second = "{\"cell\": [{\"v\": 4}],\n \"soc\": 87.50}";
    let messages = [
        ["pub", "/a", first],
        ["get", "/a", ""],
        ["pub", "/a", first],
        ["pub", "/a", second],
        ["pub", "/b", "-5"],
        ["pub", "/b", "-5"],
        ["pub", "/b", "-x"],
    ];
    send_all(&bus.client(), &messages);
    let [fields, changes, sheet, bodies, as_json] =
        watchers.map(|it| assert_exits(interrupt(it), 0, ""));
    let [one, other] = [3, 4].map(|volts| format!("pub /a from test: soc=87.50 cell.0.v={volts}"));
    assert_eq!(untimed(&fields, 1), [&one, &one, &other]);
    let expected = [
        &format!(r#"{one} mode="=1,\"2\"""#),
        "get /a from test",
        "pub /a from test: cell.0.v=4 mode=null",
        "pub /b from test: -5",
        "pub /b from test: -x",
    ];
    assert_eq!(untimed(&changes, 1), expected);
    let cells = |text: &str| -> Vec<String> {
        text.lines().map(|line| line.splitn(6, ',').last().unwrap().into()).collect()
    };
    assert!(
        sheet.starts_with("time,seconds,method,uri,sender,")
            && sheet.contains(",0.000000,pub,/a,test,")
    );
    assert_eq!(cells(&sheet), ["soc,mode", r#"87.50,"'=1,""2""""#, "87.50,"]);
    assert_eq!(cells(&bodies)[5..], ["-5", "-5", "'-x"]);
    assert_eq!(json_lines(&as_json)[2]["fields"], json!({"cell.0.v": 4, "mode": null}));
    bus.folder.file("parts", as_json);
    assert_exits(fims(&bus, "replay parts --dry-run"), 1, "unknown field `fields`");
    assert_exits(fims(&bus, "listen -fSoc --duration 1ms"), 0, "no message had the field Soc");
}

#[test]
fn a_key_opens_bodies_on_the_bus_and_in_a_recording_that_was_made_without_it() {
    let bus = Bus::start();
    let sender = bus.sealing().connect().unwrap();
    let watchers =
        ["listen -fsoc -n1 --key-file key", "record box/ -n1"].map(|it| watch(&bus, FIMS, it));
    send_all(&sender, &[["set", "/a", r#"{"soc":87}"#]]);
    let [live, _] = watchers.map(|watcher| assert_exits(finish(watcher), 0, ""));
    let read = assert_exits(fims(&bus, "listen -fsoc -r box --key-file key"), 0, "");
    assert!(live.ends_with(" soc=87\n") && read.ends_with(" soc=87\n"), "{live}{read}");
    assert_has(&fims(&bus, "info box").1, &["1 are sealed"]);
    bus.folder.file("other", [b'8'; 64]);
    assert_exits(fims(&bus, "uris -r box --key-file other"), 1, "its body cannot be opened");
}

#[test]
fn beyond_its_limit_of_uris_each_takes_no_more_memory_and_says_what_it_left_out() {
    let bus = Bus::start();
    let start = |line: &str, body: &str, count: u32| {
        let output = std::fs::File::create(bus.folder.path().join("output")).unwrap();
        let mut command = bus.command(FIMS, &words(line));
        let mut child = command.stdin(Stdio::piped()).stdout(output).spawn().unwrap();
        let mut input = BufWriter::new(child.stdin.take().unwrap());
        let template = recorded(0.0, "get /device/# meter /reply/#", body);
        let parts: Vec<_> = template.split('#').collect();
        (0..count).for_each(|it| input.write_all(parts.join(&it.to_string()).as_bytes()).unwrap());
        assert!(peak_kib(&child) < 120 << 10, "{line}: {} KiB", peak_kib(&child));
        drop(input);
        assert_exits(finish(child), 0, "");
        std::fs::read_to_string(bus.folder.path().join("output")).unwrap()
    };
    assert_has(&start("uris -r -", "", 100_005), &["5 messages are in none of the 100,000 rows"]);
    assert_eq!(start("requests -r -", "", 65_541).matches("too many requests").count(), 5);
    let body = format!(r#"{{"a":1,"b":"{}"}}"#, "x".repeat(100_000));
    assert_eq!(start("listen -r - -fa --changes", &body, 1500).lines().count(), 1500);
}
