//! A C program on the library, under valgrind.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use fims_testkit::{Bus, built, finish};

#[test]
fn every_function_works_and_is_clean_under_valgrind() {
    let server = |socket: &Path| {
        let mut command = Command::new(built().join("fims_server"));
        command.args(["--workers", "1", "--retain", "/kept", "--socket"]).arg(socket);
        command.stderr(std::process::Stdio::piped());
        command
    };
    let mut bus = Bus::spawn(server);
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

    let mut valgrind =
        bus.command("valgrind", &["-q", "--leak-check=full", "--error-exitcode=9", "./a.out"]);
    let mut child = valgrind.env("LD_LIBRARY_PATH", &folder).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
    bus.restart_as(server(&bus.socket));
    assert_eq!(finish(child), (0, String::new(), String::new()));
}
