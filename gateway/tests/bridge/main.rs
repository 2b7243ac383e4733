//! Real brokers, each with a `fims-gateway --bridge`, joined by real `nats-server` processes.

mod crossing;
mod files;
mod host;
mod logins;
mod manual;
mod nats;
mod notices;
mod outages;
mod reloads;
mod requests;
mod rings;
mod slow_links;
mod timeouts;

use std::path::{Path, PathBuf};

use fims_testkit::{PATIENCE, Process, subscribed, until};

/// One of this workspace's programs.
fn program(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_fims-gateway")).with_file_name(name);
    assert!(path.exists(), "{name} is not built; run scripts/test");
    path
}

/// It ends in the `[nats]` table, so more keys of that may follow.
fn file(rules: &str, server: impl std::fmt::Display) -> String {
    format!("{rules}\n[nats]\nservers = ['{server}']\n")
}

/// One entry of the file, for the usual methods.
fn selector(direction: &str, prefixes: &str) -> String {
    format!("[[{direction}]]\nprefixes = [{prefixes}]\nmethods = ['pub', 'set', 'get']\n")
}

fn both_ways(prefixes: &str) -> String {
    selector("export", prefixes) + &selector("import", prefixes)
}
