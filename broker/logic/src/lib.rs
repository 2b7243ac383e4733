//! Everything that the broker decides, with no sockets and no clock. It is internal to `fims-broker`.
//!
//! A driver tells a [`Worker`] what happened through its `handle_*` methods and collects
//! [`Action`]s from it. Writes are the exception: they happen under a subscriber's lock, so the
//! driver lends a [`Writer`] that never waits. No write is ever in flight between two calls.
//!
//! Each folder uses only those below it:
//!
//! | Folder | Answers |
//! |---|---|
//! | `worker` | What happens in a turn? |
//! | `handover` | How does it all move to another process? |
//! | `control` | What does a client ask of the broker, and what is it told? |
//! | `routing` | Who gets this frame? |
//! | `delivery` | How does a backlog fill and empty? |
//! | `report` | What does the operator learn? |
//! | `bus` | What do all workers share? |
//! | `peer` | What is known of one client, and what waits for it? |
//! | `types` | Plain types, and the traits that a driver implements. |
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "a test needs a time to start from"))]

mod bus;
mod control;
mod delivery;
pub mod handover;
#[cfg(all(test, feature = "loom"))]
mod interleavings;
mod peer;
mod report;
mod routing;
mod types;
mod worker;

pub use bus::{Action, Bus, LastValues};
pub use peer::Peer;
pub use report::stats;
pub use types::*;
pub use worker::Worker;
