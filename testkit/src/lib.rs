//! What the workspace's tests share: a broker on a socket of its own, child processes that end with
//! the test, and bounded waits. Everything here panics on failure.

mod bus;
mod embedded;
mod folder;
mod process;
mod usage;
mod wait;

pub use bus::{Bus, subscribed};
pub use embedded::Embedded;
pub use folder::Folder;
pub use process::{Process, finish};
pub use wait::{PATIENCE, eventually, until};
