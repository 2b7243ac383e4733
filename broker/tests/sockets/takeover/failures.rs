//! Takeovers that do not come off, after which the old broker must be as it was.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use fims_testkit::Bus;
use rustix::process::{Signal, geteuid};

use super::channel::{End, Relay};
use super::{pile_up, take_over};
use crate::raw::{Raw, number_in, numbered};
use crate::server::{Server, command, eventually};

on_each_driver!(
    the_successor_is_killed_at_each_step,
    a_successor_that_hangs_is_given_up,
    a_shutdown_during_the_pause_loses_nothing,
);

/// A broker with a backlog and a live stream, both of which must stay whole.
struct Site {
    server: Server,
    stopped: Raw,
    piled_up: usize,
    listener: Raw,
    sender: Raw,
    sent: usize,
    heard: usize,
}

impl Site {
    fn start(driver: &str) -> Self {
        let server = Server::with(driver, &["--workers", "2"]);
        let (stopped, listener) = (server.listener(&["/a"]), server.listener(&["/live"]));
        let mut sender = server.raw();
        let piled_up = pile_up(&server, &mut sender);
        stopped.send("sub", "", b"");
        Self { server, stopped, piled_up, listener, sender, sent: 0, heard: 0 }
    }

    fn send(&mut self) {
        self.sender.send("set", "/live", &numbered(self.sent, 20));
        self.sent += 1;
    }

    fn assert_stream_is_whole(&mut self) {
        (self.heard..self.sent)
            .for_each(|n| assert_eq!(number_in(self.listener.receive().body), n));
        self.heard = self.sent;
    }

    fn assert_backlog_is_whole(&mut self) {
        (0..self.piled_up).for_each(|n| assert_eq!(number_in(self.stopped.receive().body), n));
        assert_eq!(self.stopped.receive().body, b"Subscribe did not have data.");
    }

    fn assert_can_still_be_replaced(mut self) {
        assert_eq!(std::fs::read_dir(self.server.socket.parent().unwrap()).unwrap().count(), 3);
        self.server.assert_routes();
        let _new = take_over(&mut self.server, &["--workers", "1"]);
        self.send();
        self.assert_stream_is_whole();
        self.assert_backlog_is_whole();
    }
}

fn the_successor_is_killed_at_each_step(driver: &str) {
    let mut site = Site::start(driver);
    let steps = [
        "hello",
        "offer",
        "copy",
        "opened",
        "subscribed",
        "queued",
        "copied",
        "pause",
        "answer",
        "connection",
        "totals",
        "ready",
    ];
    for (index, step) in steps.into_iter().enumerate() {
        let mut relay = Relay::start(&site.server, &["--io", driver, "--workers", "1"]);
        let record = relay.until(step);
        site.send();
        let signal = [Signal::TERM, Signal::KILL][index % 2];
        relay.new.signal(signal);
        assert_eq!(relay.new.exit_status().signal(), Some(signal.as_raw()), "at {step}");
        // The old broker still gets what had been said, and finds nobody to answer.
        relay.to_old.stream.shutdown(std::net::Shutdown::Read).unwrap();
        relay.pass(record);
        drop(relay);
        eventually(step, || {
            (site.server.log().matches("carries on").count() > index).then_some(())
        });
        site.send();
        site.assert_stream_is_whole();
    }
    site.assert_can_still_be_replaced();
}

fn a_successor_that_hangs_is_given_up(driver: &str) {
    let mut site = Site::start(driver);
    let mut relay = Relay::start(&site.server, &["--io", driver, "--workers", "1"]);
    let pause = relay.until("pause");
    // Until it has asked for the pause, a successor holds nobody up.
    site.send();
    site.assert_stream_is_whole();
    relay.pass(pause);
    let totals = relay.until("totals");
    relay.new.signal(Signal::STOP);
    site.send();
    let mut newcomer = Raw::dial(&site.server.socket).unwrap();
    site.assert_stream_is_whole();
    newcomer.shake_hands(b"newcomer");
    site.server.logged("carries on: it took too long");

    // It wakes with a whole state, which is stale.
    relay.new.signal(Signal::CONT);
    relay.pass(totals);
    relay.through("refused");
    assert_eq!(relay.new.exit_status().code(), Some(1));
    relay.new.logged("it was refused: it took too long");
    site.assert_can_still_be_replaced();
}

fn a_shutdown_during_the_pause_loses_nothing(driver: &str) {
    let mut site = Site::start(driver);
    let mut relay = Relay::start(&site.server, &["--io", driver, "--workers", "1"]);
    let ready = relay.until("ready");
    site.send();
    site.server.signal(Signal::TERM);
    site.server.logged("carries on");
    relay.pass(ready);
    relay.through("refused");
    site.assert_stream_is_whole();
    site.assert_backlog_is_whole();
    assert!(site.server.exit_status().success());
    assert_eq!(relay.new.exit_status().code(), Some(1));
}

#[test]
fn a_successor_that_cannot_start_or_has_too_few_descriptors_changes_nothing() {
    let site = Site::start("auto");
    let _crowd: Vec<_> = (0..40).map(|_| site.server.raw()).collect();
    let mut limited = std::process::Command::new("/bin/sh");
    limited.args(["-c", "ulimit -n 40; exec \"$@\"", "sh", crate::server::program()]);
    limited.args(["--takeover", "--workers=1", "--socket"]).arg(&site.server.socket);
    limited.stderr(std::process::Stdio::piped());
    let misconfigured = command(&site.server.socket, &["--takeover", "--workers=0"]);
    for (command, complaint) in
        [(limited, "more descriptors came"), (misconfigured, "number of workers")]
    {
        let mut new = Server::spawn(command, &site.server.socket);
        assert_eq!(new.exit_status().code(), Some(1));
        new.logged(complaint);
    }
    site.assert_can_still_be_replaced();
}

#[test]
fn what_is_no_successor_is_refused_and_given_nothing() {
    let site = Site::start("auto");
    let endless = vec![b'['; 9 << 20];
    let mut reasons = BTreeSet::new();
    for request in [
        &br#"{"hello":{"versions":[0,99]}}"#[..],
        b"\"ready\"",
        b"\"\\u001b[2J\"",
        br#"{"answer":{"id":1,"before":0,"grants":"","size":4000000000}}"#,
        &endless,
    ] {
        let mut end = End::to_old(&site.server);
        end.send(&[request, b"\n"].concat(), &[]);
        let answer = end.receive().unwrap();
        assert_eq!(answer.name, "refused");
        reasons.insert(answer.fields["why"].as_str().unwrap().chars().take(21).collect::<String>());
    }
    assert_eq!(
        Vec::from_iter(reasons),
        [
            "a record came out of ",
            "a record cannot be re",
            "a record is too long",
            "the running broker ha"
        ]
    );
    assert!(!site.server.log().contains('\x1b'));
    site.assert_can_still_be_replaced();
}

#[test]
fn only_the_brokers_user_or_root_may_take_over() {
    const NOBODY: u32 = 65_534;
    let mut old = Server::with("epoll", &["--workers", "1", "--socket-mode", "0666"]);
    let private = old.socket.with_extension("socket.takeover");
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    if !geteuid().is_root() {
        return fims_testkit::skip("only root can try a takeover as another user");
    }
    let folder = old.socket.parent().unwrap().to_owned();
    let program = folder.join("fims_server");
    // Through another process, since one that is forked meanwhile would hold it open for writing.
    let copied =
        std::process::Command::new("cp").arg(crate::server::program()).arg(&program).status();
    assert!(copied.unwrap().success());
    let open_up = |path: &std::path::Path| {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap()
    };
    let as_nobody = |socket: &std::path::Path| {
        let mut command = std::process::Command::new(&program);
        command.uid(NOBODY).gid(NOBODY).stderr(std::process::Stdio::piped());
        command.args(["--io=epoll", "--workers=1", "--takeover", "--socket"]).arg(socket);
        Server::spawn(command, socket)
    };
    open_up(&folder);
    as_nobody(&old.socket).logged("Permission denied");
    open_up(&private);
    as_nobody(&old.socket).logged("only the broker's own user or root");

    // Root takes over from any user's broker, but not from one that merely listens under the name.
    let mut theirs = as_nobody(&folder.join("theirs.socket")).ready();
    let squatted = folder.join("theirs.socket.takeover");
    let misled =
        command(&old.socket, &["--takeover", "--takeover-socket", squatted.to_str().unwrap()]);
    Server::spawn(misled, &old.socket).logged("is served by another user");
    take_over(&mut theirs, &["--workers", "1"]).assert_routes();
    take_over(&mut old, &["--workers", "1"]).assert_routes();
}

#[test]
fn a_broker_without_takeovers_is_left_alone() {
    let embedded = Bus::start_with(|config, _| config.workers = 1);
    for flag in ["--takeover", "--upgrade"] {
        let mut new = Server::spawn(command(&embedded.socket, &[flag]), &embedded.socket);
        assert_eq!(new.exit_status().code(), Some(1));
        new.logged("can only be restarted");
    }
    Raw::connect(&embedded.socket, b"test").sync();
}

#[test]
fn a_private_socket_that_cannot_be_made_does_not_stop_the_broker() {
    let server = Server::with("auto", &["--workers", "1", "--takeover-socket", "/absent/private"]);
    server.logged("takeovers are off");
    server.assert_routes();
}
