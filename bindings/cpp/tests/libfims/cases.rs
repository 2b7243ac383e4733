//! The cases that hold on any bus, under each string ABI, with each kind of key, and with no lane.

use std::process::Command;

use crate::compiled::{self, Abi};
use crate::rig::{Key, LANE_OFF, Setup, USUAL};

fn run_all(setup: Setup<'_>) {
    let names = compiled::output_of(&mut Command::new(compiled::cases(setup.abi)));
    assert!(names.lines().count() > 30);
    for name in names.lines() {
        let errors = setup.run(name);
        assert!(errors.lines().all(|line| line.starts_with("libfims: ")), "{name}: {errors}");
    }
}

#[test]
fn new_abi() {
    run_all(USUAL);
}

#[test]
fn new_abi_with_the_legacy_key() {
    run_all(Setup { key: Key::Legacy, ..USUAL });
}

#[test]
fn new_abi_with_sealing() {
    run_all(Setup { key: Key::Sealing, ..USUAL });
}

#[test]
fn new_abi_with_no_lane() {
    run_all(LANE_OFF);
}

#[test]
fn old_abi() {
    run_all(Setup { abi: Abi::Old, ..USUAL });
}

#[test]
fn old_abi_with_the_legacy_key_and_no_lane() {
    run_all(Setup { abi: Abi::Old, key: Key::Legacy, ..LANE_OFF });
}

#[test]
fn old_abi_with_sealing() {
    run_all(Setup { abi: Abi::Old, key: Key::Sealing, ..USUAL });
}

#[test]
fn a_program_that_holds_the_descriptor_keeps_its_lane() {
    assert_eq!(USUAL.run("hold_the_descriptor"), "1 with a lane\n");
    assert_eq!(LANE_OFF.run("hold_the_descriptor"), "0 with a lane\n");
}

#[test]
fn failures_are_described_on_standard_error_and_nothing_else_is() {
    assert_eq!(USUAL.run("a_time_out_gives_null_and_leaves_the_connection"), "");
    for (variable, value, said) in [
        ("FIMS_SOCKET", "none", "Connect: cannot connect to none: No such file"),
        ("FIMS_KEY_FILE", "none", "Connect: cannot use the key file none: No such file"),
    ] {
        let errors = Setup { variables: &[(variable, value)], ..USUAL }.run("connect_fails");
        assert!(errors.contains(said), "{errors}");
    }
    for (case, said) in [
        (
            "a_refused_list_closes_the_connection",
            "Subscribe: the broker refused: Invalid Uri: /a b",
        ),
        ("a_message_that_cannot_be_sent_changes_nothing", "Send: the method is empty"),
        ("send_never_waits", "Send: the broker is not taking messages"),
        ("the_end_comes_after_the_last_message", "the broker has closed the connection"),
    ] {
        let errors = USUAL.run(case);
        assert!(errors.contains(said), "{errors}");
    }
}
