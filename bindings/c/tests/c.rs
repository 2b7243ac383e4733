//! A C program on the library.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fims_testkit::{Bus, Process, built, finish};
use rustix::process::Signal;

fn server(socket: &Path) -> Command {
    let mut command = Command::new(built().join("fims_server"));
    command.args(["--workers", "1", "--retain", "/kept", "--socket"]).arg(socket);
    command.stderr(Stdio::piped());
    command
}

/// The cases are `a.out` in its folder.
fn bus_with_cases() -> Bus<Process> {
    let bus = Bus::spawn(server);
    bus.wait_until_listening();
    let folder = bus.folder.path().to_owned();
    std::os::unix::fs::symlink(built().join("libfims_c.so"), folder.join("libfims_c.so.1"))
        .unwrap();
    let source = env!("CARGO_MANIFEST_DIR");
    let (cases, include) = (format!("{source}/tests/cases.c"), format!("-I{source}/include"));
    let strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread"];
    let (code, _, errors) =
        bus.run("gcc", &[&strict[..], &[&cases, &include, "libfims_c.so.1"]].concat());
    assert_eq!(code, 0, "{errors}");
    bus
}

fn start(bus: &Bus<Process>, program: &str, arguments: &[&str]) -> Child {
    let mut command = bus.command(program, arguments);
    command.env("LD_LIBRARY_PATH", bus.folder.path()).stdin(Stdio::piped()).spawn().unwrap()
}

fn next_line(child: &mut Child) {
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
}

#[test]
fn every_function_works_and_is_clean_under_valgrind() {
    let mut bus = bus_with_cases();
    let arguments = ["-q", "--leak-check=full", "--error-exitcode=9", "./a.out"];
    let mut child = start(&bus, "valgrind", &arguments);
    next_line(&mut child);
    bus.restart_as(server(&bus.socket));
    assert_eq!(finish(child), (0, String::new(), String::new()));
}

#[test]
fn a_program_may_have_signal_handlers_cancel_threads_and_become_a_daemon() {
    let bus = bus_with_cases();
    assert_eq!(finish(start(&bus, "./a.out", &["host"])), (0, "12".into(), String::new()));
}

#[test]
fn stale_and_lost_messages_have_notices() {
    let mut bus = bus_with_cases();
    let mut child = start(&bus, "./a.out", &["losses"]);
    next_line(&mut child);
    bus.signal(Signal::STOP);
    writeln!(child.stdin.as_mut().unwrap()).unwrap();
    next_line(&mut child);
    bus.kill();
    assert_eq!(finish(child), (0, String::new(), String::new()));
}
