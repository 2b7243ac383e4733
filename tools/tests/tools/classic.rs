//! Their arguments, output and exit codes.

use std::io::{BufRead, BufReader};

use crate::*;

#[test]
fn send_reads_its_arguments_as_getopt_does() {
    let bus = Bus::start();
    let mut listener = bus.listener("/");
    bus.folder.file("body", b"from\0file\n");
    for (line, expected) in [
        ("-m set -u /a 1", ["set", "/a", "", "1"]),
        ("2 -mset -u/a -nops", ["set", "/a", "ops", "2"]),
        ("-m set -u /a -- -5", ["set", "/a", "", "-5"]),
        ("-m set -m pub -u /a -u /b 3 ignored", ["pub", "/b", "", "3"]),
        ("-m set -u /a -f body loses", ["set", "/a", "", "from\0file\n"]),
        ("-m -x -u=/a -n -- -", ["-x", "=/a", "--", "-"]),
        ("-m get -u /a", ["get", "/a", "", ""]),
    ] {
        assert_eq!(bus.run(SEND, &words(line)), printed(""));
        let frame = listener.receive(Some(PATIENCE)).unwrap();
        let fields = [frame.method, frame.uri, frame.username, frame.body];
        assert_eq!(fields, expected.map(str::as_bytes));
        assert_eq!(frame.process_name, b"fims_send");
    }
}

#[test]
fn send_fails_with_the_cause_and_sends_nothing() {
    let mut bus = Bus::start();
    for (line, cause) in [
        ("-u /a", "-m METHOD is required"),
        ("-m set\u{a0}-u /a", "argument 2 has a no-break space"),
        ("-m set", "-u URI is required"),
        ("-m set -u", "missing argument"),
        ("-m set -u /a -5", "invalid option"),
        ("-m set -u /a -f absent 1", "cannot read absent"),
        ("-m set -u /a -f /dev/zero", "larger than any message"),
        (&format!("-m set -u {}", "x".repeat(256)), "the uri is 256 bytes long"),
        ("-m get -u /a -r me", "Invalid Uri: me"),
    ] {
        assert_eq!(assert_exits(bus.run(SEND, &words(line)), 1, cause), "");
    }
    let inbound = bus.stop().inbound;
    assert_eq!(inbound.received, inbound.control);
}

#[test]
fn a_reply_that_never_comes_is_a_success_on_standard_error() {
    let outcome = Bus::start().run(SEND, &words("-m get -u /a -r/me"));
    assert_eq!(outcome, (0, String::new(), "Receive Timeout.\n".into()));
}

#[test]
fn without_a_broker_the_example_in_each_help_gets_as_far_as_connecting_and_exits_1() {
    let mut bus = Bus::start();
    bus.socket.set_file_name("absent");
    for tool in [SEND, LISTEN, ECHO, TRIGGER] {
        let help = bus.run(tool, &["--help"]).1;
        let words: Vec<_> = help.split_once("Examples:").unwrap().1.split_whitespace().collect();
        assert!(tool.ends_with(words[0]) && help.contains("FIMS_SOCKET"), "{help}");
        assert_eq!(assert_exits(bus.run(tool, &words[1..]), 1, "cannot connect to"), "");
    }
}

#[test]
fn echo_replies_only_to_requests_to_exactly_its_uri() {
    let bus = Bus::start();
    let mirror = watch(&bus, ECHO, "-u /a");
    let fixed = watch(&bus, ECHO, "-u /b -b 87");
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
    let expected = format!(
        "\nMethod:       set\nUri:          /a/b\nReplyTo:      (null)\n\
         Process Name: fims_send \nUsername:     {own}\nBody:         -5 "
    );
    assert_eq!(first[..7].join("\n"), expected);
    let stamp = first[7].strip_prefix("Timestamp:    ").unwrap();
    let shown: jiff::Timestamp = format!("{stamp}+09:00").parse().unwrap();
    let error = jiff::Timestamp::now().duration_since(shown).abs();
    assert!(stamp.len() == 26 && error.as_secs() < 600, "{stamp}");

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
