//! The tools as site scripts use them.

mod classic;
mod extended;
mod interruptions;
mod keys;
mod operator;
mod recordings;
mod replays;

use std::process::Stdio;
use std::time::{Duration, Instant};

use fims_client::Client;
use fims_testkit::{PATIENCE, finish, until};

const SEND: &str = env!("CARGO_BIN_EXE_fims_send");
const LISTEN: &str = env!("CARGO_BIN_EXE_fims_listen");
const ECHO: &str = env!("CARGO_BIN_EXE_fims_echo");

const TRIGGER: &str = env!("CARGO_BIN_EXE_fims_trigger");
const FIMS: &str = env!("CARGO_BIN_EXE_fims");

type Bus = fims_testkit::Bus<fims_testkit::Embedded>;

fn printed(text: &str) -> (i32, String, String) {
    (0, text.into(), String::new())
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}
