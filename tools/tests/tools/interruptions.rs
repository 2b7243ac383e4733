//! Signals and failures, and what the tools leave after them.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use fims_testkit::Process;

use crate::*;

fn send(bus: &Bus, count: usize) {
    let sender = bus.client();
    (0..count).for_each(|_| sender.send(&Message::new("set", "/a").body(&[b'x'; 1000])).unwrap());
    sender.flush().unwrap();
}

fn messages_in(bus: &Bus) -> usize {
    let text = fs::read_to_string(bus.folder.path().join("file")).unwrap();
    assert!(text.ends_with('\n'));
    text.matches("\"method\"").count()
}

#[test]
fn the_classic_tools_exit_0_on_a_signal_that_a_shell_had_them_ignore() {
    for tool in [LISTEN, ECHO] {
        for ending in [Signal::INT, Signal::TERM] {
            let bus = Bus::start();
            let child = bus
                .spawn_subscribed(bus.command("sh", &["-c", "trap '' INT; exec $0 -u /a", tool]));
            signal(&child, &[ending]);
            assert_eq!(finish(child), printed(""));
        }
    }
}

#[test]
fn an_interrupted_recorder_keeps_its_whole_backlog_from_other_users() {
    let bus = Bus::start();
    let file = bus.folder.file("file", "x".repeat(10 << 20));
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    let recorder = watch(&bus, FIMS, "record --force file");
    signal(&recorder, &[Signal::STOP]);
    send(&bus, 5000);
    signal(&recorder, &[Signal::INT, Signal::CONT]);
    assert_eq!(finish(recorder), (0, String::new(), "fims: messages recorded: 5000\n".into()));
    assert_eq!(
        (messages_in(&bus), file.metadata().unwrap().permissions().mode() & 0o777),
        (5000, 0o600)
    );
}

#[test]
fn whoever_has_missed_messages_exits_1_and_the_gap_stays_in_the_file() {
    for cause in ["shed here", "not sealed", "closed the connection"] {
        let mut bus = Bus::start_with(|config, _| config.backlog_bytes = 1 << 20);
        let key = if cause == "not sealed" { bus.folder.key_file() } else { "".into() };
        let watchers = ["record file", "listen -m none"].map(|line| {
            let mut command = bus.command(FIMS, &words(line));
            command.env("FIMS_KEY_FILE", &key);
            bus.spawn_subscribed(command)
        });
        watchers.iter().for_each(|watcher| signal(watcher, &[Signal::STOP]));
        match cause {
            "shed here" => send(&bus, 10_000),
            "not sealed" => send(&bus, 1),
            _ => drop(bus.stop()),
        }
        for watcher in watchers {
            signal(&watcher, &[Signal::INT, Signal::CONT]);
            assert_exits(finish(watcher), 1, cause);
        }
        let converted = assert_exits(fims(&bus, "replay file --dry-run --json"), 1, cause);
        assert!(converted == fs::read_to_string(bus.folder.path().join("file")).unwrap());
    }
}

#[test]
fn a_recorder_that_cannot_write_says_how_much_is_in_the_file() {
    let bus = Bus::start();
    let script = "ulimit -f 40; FIMS_LANE=off exec $0 record file";
    let recorder = bus.spawn_subscribed(bus.command("sh", &["-c", script, FIMS]));
    send(&bus, 100);
    let (outcome, kept) = (finish(recorder), messages_in(&bus));
    assert!(outcome.2.contains("too large") && (1..100).contains(&kept), "{outcome:?}");
    assert_exits(outcome, 1, &format!("recorded: {kept}\n"));
}

#[test]
fn the_classic_listeners_note_what_was_shed_and_go_on() {
    for (tool, line) in [(LISTEN, "-mpub"), (ECHO, "-u/a"), (TRIGGER, "-p /a/k -e 1 -p /k -e 1")] {
        let bus = Bus::start_with(|config, _| config.backlog_bytes = 1 << 20);
        let mut listener = Process::start(&mut bus.command(tool, &words(line)));
        bus.wait_until_subscribed(listener.pid().as_raw_pid() as u32);
        listener.while_stopped(|| send(&bus, 10_000));
        listener.logged("shed here");
        until("it has read on", || bus.broker().stats().outbound.queued == 0);
        assert!(listener.is_running());
    }
}

#[test]
fn a_listener_skips_a_request_that_has_expired_and_a_recorder_keeps_it() {
    let bus = Bus::start();
    let echo = Process::start(&mut bus.command(ECHO, &["-u/a"]));
    bus.wait_until_subscribed(echo.pid().as_raw_pid() as u32);
    let watchers = ["listen", "record -", "record box/"].map(|line| watch(&bus, FIMS, line));
    watchers.iter().for_each(stop);
    echo.while_stopped(|| {
        assert_exits(fims(&bus, "request set /a late --timeout 500ms"), 1, "timed out");
    });
    echo.logged("a request went unanswered: 1 messages had expired");
    let [listened, recorded, boxed] = watchers.map(|watcher| {
        signal(&watcher, &[Signal::INT, Signal::CONT]);
        finish(watcher)
    });
    assert_eq!(assert_exits(listened, 1, "1 messages had expired"), "");
    assert_has(&assert_exits(recorded, 0, "recorded: 1\n"), &["late"]);
    assert_exits(boxed, 0, "recorded: 1\n");
}

#[test]
fn a_subscription_that_the_rules_revoke_is_a_loss() {
    let bus = Bus::start();
    let mut listener = Process::start(&mut bus.command(FIMS, &words("listen /a /b")));
    bus.wait_until_subscribed(listener.pid().as_raw_pid() as u32);
    allow_only(&bus, "subscribe = ['/b']");
    listener.logged("revoked the subscription to /a");
    listener.signal(Signal::INT);
    assert_eq!(listener.exit_status().code(), Some(1));
}

#[test]
fn a_blocked_output_shows_as_lag_and_what_lay_behind_it_as_unread() {
    for line in ["listen", "listen --csv", "record -"] {
        let bus = Bus::start();
        let mut watcher = watch(&bus, FIMS, line);
        send(&bus, 2000);
        bus.stats_when("it lags", |stats| stats.clients.iter().any(|it| it.lag_ms > 300));
        watcher.kill().unwrap();
        let printed = finish(watcher).1.matches("/a").count() as u64;
        let stats = bus.stats_when("it has left", |stats| stats.outbound.unread > 0);
        let taken = stats.outbound.written - stats.outbound.unread;
        assert!(taken <= printed + 8, "{line}: {taken} taken and {printed} printed");
    }
}

#[test]
fn a_replay_says_what_died_with_the_broker() {
    let mut bus = fims_testkit::Bus::spawn(|socket| {
        let mut command = std::process::Command::new(fims_testkit::built().join("fims_server"));
        command.arg("--socket").arg(socket).stderr(Stdio::piped());
        command
    });
    bus.wait_until_listening();
    let mut listener = bus.listener("/a");
    let mut replay = bus.command(FIMS, &["replay", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, line) = (replay.stdin.take().unwrap(), recorded(0.0, "pub /a meter", "1"));
    input.write_all(line.as_bytes()).unwrap();
    listener.receive(Some(PATIENCE)).unwrap();
    bus.signal(Signal::STOP);
    // It has sent the second message once it reads on, as it must for more than a pipe holds.
    input.write_all((line + &"\n".repeat(200_000)).as_bytes()).unwrap();
    bus.kill();
    drop(input);
    assert_exits(finish(replay), 1, "1 sent messages were lost");
}

#[test]
fn what_lies_beyond_the_count_is_unread_only_for_a_member_of_a_group() {
    for (line, unread) in [("listen -n1", 0), ("uris -n1", 0), ("listen -n1 --group g", 9)] {
        let bus = Bus::start();
        let watcher = watch(&bus, FIMS, line);
        stop(&watcher);
        send(&bus, 10);
        signal(&watcher, &[Signal::CONT]);
        assert_exits(finish(watcher), 0, "");
        let stats = bus.stats_when("it has left", |stats| stats.clients.len() == 1);
        assert_eq!(stats.outbound.unread, unread, "{line}");
    }
}
