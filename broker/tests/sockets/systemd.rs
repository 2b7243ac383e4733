//! The broker under a stand-in for systemd.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::raw::{Raw, listen_at};
use crate::server::{PATIENCE, Server, command, eventually};

on_each_driver!(
    it_takes_an_activated_socket_reports_its_state_and_leaves_the_socket_for_the_next,
    a_reload_upgrades_it_and_names_the_new_main_process,
);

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
        Self { folder, path, listener, notices }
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
            .args([
                crate::server::program(),
                "--socket=/absent/socket",
                "--workers=2",
                "--io",
                driver,
            ])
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
    /// It is not the test's own child, so nothing else would end it after a failure.
    struct Main(Pid);
    impl Drop for Main {
        fn drop(&mut self) {
            let _ = kill_process(self.0, Signal::TERM);
        }
    }

    let manager = Manager::new();
    let mut old = manager.start(driver);
    let mut listener = old.listener(&["/a"]);
    let outsider = command(&manager.path, &["--takeover", "--workers=1"]);
    Server::spawn(outsider, &manager.path).logged("use systemctl reload");

    let mut reload =
        manager.run(command(&manager.path, &["--upgrade", "--workers=1", "--io", driver]));
    let main = Main(Pid::from_raw(manager.hears("MAINPID=").parse().unwrap()).unwrap());
    manager.hears("READY=1");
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
