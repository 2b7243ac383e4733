//! What the workspace's tests share: a broker on a socket of its own, child processes that end with
//! the test, and bounded waits. Everything here panics on failure.

mod built;
mod bus;
mod embedded;
mod folder;
mod process;
mod script;
mod usage;
mod wait;

pub use built::{built, program_under_test};
pub use bus::{Bus, subscribed};
pub use embedded::Embedded;
pub use folder::Folder;
pub use process::{Process, finish};
pub use script::Script;
pub use wait::{PATIENCE, eventually, until};

/// Says that a test cannot run here, past the harness, which would hide it. Under CI it fails.
#[track_caller]
pub fn skip(what_and_why: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI may not skip this: {what_and_why}");
    let line = format!("SKIPPED: {what_and_why}\n");
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}
