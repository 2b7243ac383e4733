//! The broker under a stand-in for systemd.

use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use rustix::net::{self, SocketAddrUnix};
use rustix::process::Signal;

use crate::raw::{Raw, packet_socket};
use crate::server::{PATIENCE, Server};

on_each_driver!(it_takes_an_activated_socket_reports_its_state_and_leaves_the_socket_for_the_next);

fn it_takes_an_activated_socket_reports_its_state_and_leaves_the_socket_for_the_next(driver: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (path, listener) = (folder.path().join("fims.socket"), packet_socket());
    net::bind(&listener, &SocketAddrUnix::new(&path).unwrap()).unwrap();
    net::listen(&listener, 8).unwrap();
    let manager = UnixDatagram::bind(folder.path().join("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let hears = |state: &str| {
        let mut buffer = [0; 100];
        while !manager
            .recv(&mut buffer)
            .map(|bytes| buffer[..bytes].starts_with(state.as_bytes()))
            .unwrap()
        {}
    };

    for _ in 0..2 {
        let mut early = Raw::dial(&path).unwrap();
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", "export LISTEN_PID=$$ WATCHDOG_PID=$$; exec \"$@\" 3<&0 </dev/null", "sh"])
            .args([
                env!("CARGO_BIN_EXE_fims_server"),
                "--socket=/absent/socket",
                "--workers=2",
                "--io",
                driver,
            ])
            .envs([("LISTEN_FDS", "1"), ("WATCHDOG_USEC", "400000")])
            .env("NOTIFY_SOCKET", folder.path().join("notify"))
            .stdin(listener.try_clone().unwrap())
            .stderr(Stdio::piped());
        let mut server = Server::spawn(command, &path);
        hears("READY=1");
        early.shake_hands(b"early");
        server.signal(Signal::HUP);
        server.logged("there is no --access-file");
        server.assert_routes();
        hears("WATCHDOG=1");
        hears("WATCHDOG=1");
        server.signal(Signal::TERM);
        hears("STOPPING=1");
        assert!(server.exit_status().success() && path.exists());
    }
}
