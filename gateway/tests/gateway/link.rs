//! Where the link that holds the token goes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use fims_testkit::{Bus, Process, eventually};
use rustix::process::Signal;

use crate::gateway_command;

const FILED: &str = "The link to the monitor page is in ";

/// Gives the link in the file that the log names, which must go when the gateway stops.
fn filed_link(mut gateway: Process, log: &str, mode: u32) -> String {
    let path = log.split_once(FILED).expect(log).1.trim_end();
    let link = fs::read_to_string(path).unwrap();
    assert!(link.starts_with("http://127.0.0.1:") && link.contains("/#token="), "{link}");
    assert!(!log.contains(link.split_once('=').unwrap().1.trim_end()), "{log}");
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, mode);
    gateway.signal(Signal::TERM);
    assert!(gateway.exit_status().success() && !fs::exists(path).unwrap());
    link
}

#[test]
fn a_service_keeps_it_in_a_file() {
    let bus = Bus::start();
    let folders = format!("{}:/absent", bus.folder.path().display());
    bus.folder.file("link", "http://127.0.0.1:1/#token=from-before-a-crash");
    for (variable, mode) in
        [("RUNTIME_DIRECTORY", 0o640), ("INVOCATION_ID", 0o600), ("JOURNAL_STREAM", 0o600)]
    {
        let gateway = Process::start(gateway_command(&bus, "").env(variable, &folders));
        gateway.logged(FILED);
        let log = gateway.log();
        assert!(!filed_link(gateway, &log, mode).contains("crash"));
    }
    let gateway = Process::start(gateway_command(&bus, "").env("RUNTIME_DIRECTORY", "absent"));
    gateway.logged("listening on");
    gateway.signal(Signal::TERM);
    let (_, log) = { gateway }.wait();
    assert!(log.contains("no peer can join until") && !log.contains("token="), "{log}");
}

#[test]
fn neither_an_old_journal_nor_a_public_log_gets_it() {
    let bus = Bus::start();
    let path = bus.folder.path().join("journal");
    let journal = UnixListener::bind(&path).unwrap();
    let stream = OwnedFd::from(UnixStream::connect(&path).unwrap());
    let gateway = Process::spawn(gateway_command(&bus, "").stderr(stream));
    let mut lines = BufReader::new(journal.accept().unwrap().0).lines().map(Result::unwrap);
    filed_link(gateway, &lines.find(|line| line.contains("monitor page")).unwrap(), 0o600);

    let path = bus.folder.path().join("nohup.out");
    let file = File::create(&path).unwrap();
    file.set_permissions(PermissionsExt::from_mode(0o644)).unwrap();
    let gateway = Process::spawn(gateway_command(&bus, "").stderr(file));
    let log = eventually("it has started", || {
        fs::read_to_string(&path).ok().filter(|log| log.contains("monitor page"))
    });
    filed_link(gateway, &log, 0o600);
}

#[test]
fn a_named_file_gets_any_token_and_no_log_level_hides_the_link() {
    let bus = Bus::start();
    let gateway = Process::start(&mut gateway_command(&bus, "--link-file it --token-file token"));
    let log = gateway.logged(FILED);
    assert!(filed_link(gateway, &log, 0o600).ends_with("=0123456789abcdef%2F%2B%3D\n"));
    Process::start(&mut gateway_command(&bus, "--log-level off")).logged("/#token=");
}
