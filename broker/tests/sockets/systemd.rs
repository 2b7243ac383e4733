//! The broker under a stand-in for systemd.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::raw::{Raw, listen_at};
use crate::server::{PATIENCE, Server, command, eventually};

on_each_driver!(
    it_takes_an_activated_socket_reports_its_state_and_leaves_the_socket_for_the_next,
    a_reload_upgrades_it_and_names_the_new_main_process,
    a_reload_upgrades_it_through_the_running_broker,
);

/// It is not the test's own child, so nothing else would end it after a failure.
struct Main(Pid);

impl Drop for Main {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::TERM);
    }
}

struct Manager {
    folder: tempfile::TempDir,
    path: PathBuf,
    listener: OwnedFd,
    notices: UnixDatagram,
}

impl Manager {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fims.socket");
        let listener = listen_at(&path);
        let notices = UnixDatagram::bind(folder.path().join("notify")).unwrap();
        notices.set_read_timeout(Some(PATIENCE)).unwrap();
        let manager = Self { folder, path, listener, notices };
        manager.install(crate::server::program());
        manager
    }

    /// The path that the unit names.
    fn program(&self) -> PathBuf {
        self.folder.path().join("fims_server")
    }

    fn install(&self, program: &str) {
        let _ = fs::remove_file(self.program());
        symlink(program, self.program()).unwrap();
    }

    fn reload_command(&self, main: Pid, flags: &[&str]) -> Command {
        let mut reload = command(&self.path, &[&["--upgrade", "--workers=1"], flags].concat());
        reload.arg0(self.program()).env("MAINPID", main.to_string());
        reload
    }

    fn next_main(&self) -> Main {
        let main = Main(Pid::from_raw(self.hears("MAINPID=").parse().unwrap()).unwrap());
        self.hears("READY=1");
        main
    }

    /// Waits for a notice that starts so, and gives the rest.
    fn hears(&self, state: &str) -> String {
        let mut buffer = [0; 100];
        loop {
            let bytes = self.notices.recv(&mut buffer).unwrap();
            if let Some(rest) = str::from_utf8(&buffer[..bytes]).unwrap().strip_prefix(state) {
                return rest.trim().into();
            }
        }
    }

    fn run(&self, mut command: Command) -> Server {
        command
            .env("NOTIFY_SOCKET", self.folder.path().join("notify"))
            .env("INVOCATION_ID", "1f")
            .stderr(Stdio::piped());
        Server::spawn(command, &self.path)
    }

    fn start(&self, driver: &str) -> Server {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", "export LISTEN_PID=$$ WATCHDOG_PID=$$; exec \"$@\" 3<&0 </dev/null", "sh"])
            .arg(self.program())
            .args(["--socket=/absent/socket", "--workers=2", "--io", driver])
            .envs([("LISTEN_FDS", "1"), ("WATCHDOG_USEC", "400000")])
            .stdin(self.listener.try_clone().unwrap());
        let server = self.run(command);
        self.hears("READY=1");
        server
    }
}

fn it_takes_an_activated_socket_reports_its_state_and_leaves_the_socket_for_the_next(driver: &str) {
    let manager = Manager::new();
    for _ in 0..2 {
        let mut early = Raw::dial(&manager.path).unwrap();
        let mut server = manager.start(driver);
        early.shake_hands(b"early");
        server.signal(Signal::HUP);
        server.logged("there is no --access-file");
        server.assert_routes();
        manager.hears("WATCHDOG=1");
        manager.hears("WATCHDOG=1");
        server.signal(Signal::TERM);
        manager.hears("STOPPING=1");
        assert!(server.exit_status().success() && manager.path.exists());
    }
}

#[test]
fn the_watchdog_is_fed_at_the_start() {
    let (manager, mut command) = (Manager::new(), Command::new("/bin/sh"));
    command.args(["-c", "WATCHDOG_PID=$$ exec $0 --socket $1.own", crate::server::program()]);
    // A day, so that no later feeding can pass for the first.
    command.arg(&manager.path).env("WATCHDOG_USEC", "86400000000");
    let _server = manager.run(command);
    manager.hears("WATCHDOG=1");
}

fn a_reload_upgrades_it_and_names_the_new_main_process(driver: &str) {
    let manager = Manager::new();
    let mut old = manager.start(driver);
    let mut listener = old.listener(&["/a"]);
    let outsider = command(&manager.path, &["--takeover", "--workers=1"]);
    Server::spawn(outsider, &manager.path).logged("use systemctl reload");

    let mut reload =
        manager.run(command(&manager.path, &["--upgrade", "--workers=1", "--io", driver]));
    let main = manager.next_main();
    assert!(reload.exit_status().success() && old.exit_status().success());
    // Only what comes after this is sure to be the new one's.
    manager.notices.set_nonblocking(true).unwrap();
    while manager.notices.recv(&mut [0; 100]).is_ok() {}
    manager.notices.set_nonblocking(false).unwrap();
    manager.hears("WATCHDOG=1");
    old.raw().send("pub", "/a", b"1");
    assert_eq!(listener.receive().body, b"1");

    drop(main);
    manager.hears("STOPPING=1");
    eventually("it has gone", || {
        (!manager.path.with_extension("socket.takeover").exists()).then_some(())
    });
    reload.logged("stopped; frames");
    assert!(manager.path.exists());
}

fn a_reload_upgrades_it_through_the_running_broker(driver: &str) {
    let manager = Manager::new();
    let first = manager.start(driver);
    let mut listener = first.listener(&["/a"]);
    let (mut mains, mut sockets) = (vec![], vec![]);
    for (round, variable) in ["FIMS_FIRST", "FIMS_SECOND"].into_iter().enumerate() {
        let pid = mains.last().map_or(first.pid(), |main: &Main| main.0);
        let mut reload = manager.reload_command(pid, &["--io", driver]);
        reload.envs([(variable, "1"), ("OF_THE_RELOAD", "1")]);
        let mut reload = manager.run(reload);
        mains.push(manager.next_main());
        // The log ends only if nothing that the command has started is left.
        let (status, log) = reload.wait();
        assert!(status.success() && log.is_empty(), "{log}");
        let process = format!("/proc/{}", mains[round].0);
        let environment = fs::read_to_string(format!("{process}/environ")).unwrap();
        let has = |name| environment.contains(name);
        assert!(has(variable) && has("FIMS_FIRST") == (round == 0) && !has("OF_THE_RELOAD"));
        sockets.push(manager.path.with_extension(format!("socket.takeover.{pid}")));
    }
    first.logged("with 1 worker(s)");
    first.raw().send("pub", "/a", b"1");
    assert_eq!(listener.receive().body, b"1");
    eventually("the sockets have gone", || sockets.iter().all(|it| !it.exists()).then_some(()));
}

#[test]
fn a_reload_that_fails_says_so_and_leaves_the_broker_serving() {
    let manager = Manager::new();
    let old = manager.start("auto");
    let fails = |flags| {
        let mut reload = manager.run(manager.reload_command(old.pid(), flags));
        assert_eq!(reload.exit_status().code(), Some(1));
        reload.logged("has ended without taking over");
        old.assert_routes();
    };
    fails(&["--access-file", "/absent/rules"]);
    old.logged("cannot use the access file /absent/rules");
    // The unit's path counts, and not the file that it once led to.
    manager.install("/bin/false");
    fails(&[]);
    manager.install("/absent");
    fails(&[]);
    old.logged("has not started one");
}

#[test]
fn a_reload_cannot_choose_what_the_broker_runs() {
    let manager = Manager::new();
    let old = manager.start("auto");
    let socket = manager.path.with_extension(format!("socket.takeover.{}", old.pid()));
    assert_eq!(socket.metadata().unwrap().mode() & 0o777, 0o600);
    let ask = |request: &[u8]| {
        let (mut stream, mut answer) = (UnixStream::connect(&socket).unwrap(), String::new());
        stream.write_all(request).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert_eq!(ask(b"\xff"), "");
    old.logged("the request cannot be read");

    let mut reload = fims_broker::takeover::Reload {
        program: "/bin/echo".into(),
        arguments: vec!["--version".into()],
        variables: [("LD_TRACE_LOADED_OBJECTS".into(), "1".into())].into(),
    };
    assert_eq!(ask(&serde_json::to_vec(&reload).unwrap()), "");
    old.logged("it starts no program but");
    reload.program = manager.program().into();
    assert!(ask(&serde_json::to_vec(&reload).unwrap()).starts_with("\nfims_server "));
    old.assert_routes();
}

#[test]
fn a_log_at_the_limit_on_file_size_does_not_end_the_broker() {
    let server = Server::custom(|socket| {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "ulimit -f 0; exec $0 --workers 1 --socket $1 2>$1.log"]);
        command.arg(crate::server::program()).arg(socket);
        command
    });
    eventually("it listens", || Raw::dial(&server.socket).ok());
    server.assert_routes();
}
