//! Programs that fork, lock their memory or unload the library.

use std::path::PathBuf;
use std::process::Command;

use fims_testkit::{Bus, Process, built, finish};

use crate::compiled::{self, SOURCE, output_of};
use crate::rig::{Setup, USUAL};

/// Builds a program of `../alone` beside a new broker.
fn beside_a_broker(name: &str, linked: &[PathBuf]) -> Bus<Process> {
    let bus = Bus::spawn(|socket| {
        let mut command = Command::new(built().join("fims_server"));
        command.arg("--socket").arg(socket).stderr(std::process::Stdio::piped());
        command
    });
    let mut compiler = compiled::compiler();
    compiler.arg(format!("{SOURCE}/tests/alone/{name}.cpp")).args(linked);
    output_of(compiler.args(["-pthread", "-ldl", "-o"]).arg(bus.folder.path().join(name)));
    bus.wait_until_listening();
    bus
}

#[test]
fn a_program_may_lock_its_memory_under_a_small_limit() {
    let bus = beside_a_broker("locked", &[compiled::library()]);
    for kib in ["512", "2048", "6144"] {
        let program = bus.command("./locked", &[kib]).env("LD_LIBRARY_PATH", built()).spawn();
        assert_eq!(finish(program.unwrap()), (0, String::new(), String::new()), "{kib} KiB");
    }
}

#[test]
fn a_program_may_unload_the_library() {
    let (bus, library) = (beside_a_broker("unloading", &[]), compiled::library());
    let mut command = bus.command("./unloading", &[library.to_str().unwrap()]);
    assert_eq!(finish(command.env("FIMS_RECONNECT", "1").spawn().unwrap()).0, 0);
}

#[test]
fn a_killed_service_is_no_responder_until_its_worker_uses_the_connection() {
    USUAL.run("leave_a_worker_behind");
}

#[test]
fn a_child_goes_on_with_a_connection_that_reconnects() {
    let setup = Setup { variables: &[("FIMS_RECONNECT", "1")], ..USUAL };
    setup.run("outlast_a_killed_broker_in_a_child");
}
