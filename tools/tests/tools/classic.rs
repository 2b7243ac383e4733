//! Their arguments, output and exit codes.

use std::io::{BufRead, BufReader};

use fims_client::Message;

use crate::*;

#[test]
fn send_reads_its_arguments_as_getopt_does() {
    let bus = Bus::start();
    let mut listener = bus.listener("/");
    bus.folder.file("body", b"from\0file\n");
    let cases: [(&[&str], [&str; 4]); 7] = [
        (&["-m", "set", "-u", "/a", "1"], ["set", "/a", "", "1"]),
        (&["2", "-mset", "-u/a", "-nops"], ["set", "/a", "ops", "2"]),
        (&["-m", "set", "-u", "/a", "--", "-5"], ["set", "/a", "", "-5"]),
        (
            &["-m", "set", "-m", "pub", "-u", "/a", "-u", "/b", "3", "ignored"],
            ["pub", "/b", "", "3"],
        ),
        (&["-m", "set", "-u", "/a", "-f", "body", "loses"], ["set", "/a", "", "from\0file\n"]),
        (&["-m", "-x", "-u=/a", "-n", "--", "-"], ["-x", "=/a", "--", "-"]),
        (&["-m", "get", "-u", "/a"], ["get", "/a", "", ""]),
    ];
    for (arguments, expected) in cases {
        assert_eq!(bus.run(SEND, arguments), printed(""));
        let frame = listener.receive(Some(PATIENCE)).unwrap();
        assert_eq!(
            [frame.method, frame.uri, frame.username, frame.body],
            expected.map(str::as_bytes)
        );
        assert_eq!(frame.process_name, b"fims_send");
    }
}

#[test]
fn send_fails_with_the_cause_and_sends_nothing() {
    let mut bus = Bus::start();
    let long = "x".repeat(256);
    let cases: [(&[&str], &str); 9] = [
        (&["-u", "/a"], "-m METHOD is required"),
        (&["-m", "set\u{a0}-u", "/a"], "argument 2 has a no-break space"),
        (&["-m", "set"], "-u URI is required"),
        (&["-m", "set", "-u"], "missing argument"),
        (&["-m", "set", "-u", "/a", "-5"], "invalid option"),
        (&["-m", "set", "-u", "/a", "-f", "absent", "1"], "cannot read absent"),
        (&["-m", "set", "-u", "/a", "-f", "/dev/zero"], "larger than any message"),
        (&["-m", "set", "-u", &long], "the uri is 256 bytes long"),
        (&["-m", "get", "-u", "/a", "-r", "me"], "Invalid Uri: me"),
    ];
    for (arguments, cause) in cases {
        let (code, output, errors) = bus.run(SEND, arguments);
        assert!(
            code == 1 && output.is_empty() && errors.contains(cause),
            "{arguments:?}: {errors}"
        );
    }
    let inbound = bus.stop().inbound;
    assert_eq!(inbound.received, inbound.control);
}

#[test]
fn a_reply_that_never_comes_is_a_success_on_standard_error() {
    let bus = Bus::start();
    assert_eq!(
        bus.run(SEND, &["-m", "get", "-u", "/a", "-r/me"]),
        (0, String::new(), "Receive Timeout.\n".into())
    );
}

#[test]
fn without_a_broker_the_example_in_each_help_gets_as_far_as_connecting_and_exits_1() {
    let mut bus = Bus::start();
    bus.socket.set_file_name("absent");
    for tool in [SEND, LISTEN, ECHO, TRIGGER] {
        let help = bus.run(tool, &["--help"]).1;
        let words: Vec<_> = help.split_once("Examples:").unwrap().1.split_whitespace().collect();
        assert!(tool.ends_with(words[0]) && help.contains("FIMS_SOCKET"), "{help}");
        let (code, output, errors) = bus.run(tool, &words[1..]);
        assert!(code == 1 && output.is_empty() && errors.contains("cannot connect to"), "{errors}");
    }
}

#[test]
fn echo_replies_only_to_requests_to_exactly_its_uri() {
    let bus = Bus::start();
    let mirror = bus.spawn_subscribed(bus.command(ECHO, &["-u", "/a"]));
    let fixed = bus.spawn_subscribed(bus.command(ECHO, &["-u", "/b", "-b", "87"]));
    assert_eq!(bus.run(SEND, &["-m", "set", "-u", "/a", "-r", "/me", "hello"]), printed("hello\n"));
    assert_eq!(bus.run(SEND, &["-m", "get", "-u", "/a", "-r", "/me"]), printed("\n"));
    assert_eq!(bus.run(SEND, &["-m", "get", "-u", "/b", "-r", "/me", "hello"]), printed("87\n"));

    let mut caller = bus.listener("/me");
    let fills_the_limit = vec![0; caller.max_message_size() - 12 - "get/a/me/oversizedtest".len()];
    for ignored in [
        Message::new("pub", "/a").replyto("/me/pub"),
        Message::new("get", "/a/below").replyto("/me/below"),
        Message::new("get", "/a"),
        Message::new("get", "/a").replyto("/me/oversized").body(&fills_the_limit),
    ] {
        caller.send(&ignored).unwrap();
    }
    caller.send(&Message::new("publish", "/a").replyto("/me/yes").username("ops")).unwrap();
    let reply = caller.receive(Some(PATIENCE)).unwrap();
    assert_eq!(
        [reply.method, reply.uri, reply.process_name, reply.username],
        ["set", "/me/yes", "fims_echo", "ops"].map(str::as_bytes)
    );
    drop(bus);
    assert!(finish(mirror).2.contains("a request went unanswered"));
    assert_eq!(finish(fixed).0, 1);
}

#[test]
fn listen_prints_the_exact_layout_at_once_in_local_time() {
    let bus = Bus::start();
    let mut command = bus.command(LISTEN, &["-u/a", "-m", "se", "-n", "2"]);
    command.env("TZ", "XXX-9");
    let mut child = bus.spawn_subscribed(command);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let own = uzers::get_current_username().unwrap().into_string().unwrap();
    bus.run(SEND, &["-m", "pub", "-u", "/a", "filtered"]);
    bus.run(SEND, &["-m", "set", "-u", "/b", "elsewhere"]);
    bus.run(SEND, &["-m", "set", "-u", "/a/b", "--", "-5"]);
    // The second message is not sent until the first has come through the pipe.
    let first: Vec<_> = lines.by_ref().take(8).collect();
    let username = format!("Username:     {own}");
    let expected = [
        "",
        "Method:       set",
        "Uri:          /a/b",
        "ReplyTo:      (null)",
        "Process Name: fims_send ",
        &username,
        "Body:         -5 ",
    ];
    assert_eq!(first[..7], expected);
    let stamp = first[7].strip_prefix("Timestamp:    ").unwrap();
    let shown: jiff::Timestamp = format!("{stamp}+09:00").parse().unwrap();
    assert!(
        stamp.len() == 26 && jiff::Timestamp::now().duration_since(shown).abs().as_secs() < 600,
        "{stamp}"
    );

    bus.listener("/me").send(&Message::new("send", "/a").replyto("/me").username("ops")).unwrap();
    let second: Vec<_> = lines.collect();
    assert_eq!(
        second[3..7],
        ["ReplyTo:      /me", "Process Name: test ", "Username:     ops", "Body:         (null) "]
    );
    assert_eq!((second.len(), finish(child)), (8, printed("")));
}

#[test]
fn listen_ends_quietly_when_its_reader_does() {
    let bus = Bus::start();
    let mut child = bus.spawn_subscribed(bus.command(LISTEN, &[]));
    drop(child.stdout.take());
    bus.run(SEND, &["-m", "pub", "-u", "/anything"]);
    assert_eq!(finish(child), printed(""));
}
