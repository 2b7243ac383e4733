//! The tools as site scripts use them.

mod classic;
mod extended;
mod interruptions;
mod keys;
mod node;
mod operator;
mod recordings;
mod replays;

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use fims_client::{Client, Message};
use fims_testkit::{PATIENCE, finish, until};
use rustix::process::{Pid, Signal, kill_process};

const SEND: &str = env!("CARGO_BIN_EXE_fims_send");
const LISTEN: &str = env!("CARGO_BIN_EXE_fims_listen");
const ECHO: &str = env!("CARGO_BIN_EXE_fims_echo");

const TRIGGER: &str = env!("CARGO_BIN_EXE_fims_trigger");
const FIMS: &str = env!("CARGO_BIN_EXE_fims");

type Bus = fims_testkit::Bus<fims_testkit::Embedded>;

/// The exit code, the output and the errors.
type Outcome = (i32, String, String);

fn fims(bus: &Bus, line: &str) -> Outcome {
    bus.run(FIMS, &words(line))
}

/// Starts a tool, and waits until it has subscribed.
fn watch(bus: &Bus, tool: &str, line: &str) -> Child {
    bus.spawn_subscribed(bus.command(tool, &words(line)))
}

fn signal(child: &Child, signals: &[Signal]) {
    signals.iter().for_each(|&signal| kill_process(Pid::from_child(child), signal).unwrap());
}

/// Gives the output.
#[track_caller]
fn assert_exits((code, output, errors): Outcome, expected_code: i32, cause: &str) -> String {
    assert!(code == expected_code && errors.contains(cause), "{cause}: {code} {errors}");
    output
}

fn printed(text: &str) -> Outcome {
    (0, text.into(), String::new())
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}
