//! Real brokers, each with a `fims-gateway --bridge`, joined by real `nats-server` processes.

mod crossing;
mod files;
mod host;
mod logins;
mod manual;
mod nats;
mod outages;
mod process;
mod requests;

use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// For states that nothing announces.
#[track_caller]
fn until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came to pass");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// One rule, for the usual methods.
fn rule(direction: &str, prefixes: &str) -> String {
    format!("[[{direction}]]\nprefixes = [{prefixes}]\nmethods = ['pub', 'set', 'get']\n")
}

fn both_ways(prefixes: &str) -> String {
    rule("export", prefixes) + &rule("import", prefixes)
}
