//! Moving a bus to another process: what is said, and how it is made from one bus and into another.
//!
//! What can be large (descriptors, subscriptions, backlogs, last values) is copied while the old
//! bus runs, in rounds that each send only what has changed. The last round, with the bus paused,
//! adds the rest.

mod export;
mod import;
mod last_values;
mod pause;
mod round;

pub use export::{Export, Sink};
pub use import::Import;
pub use pause::{carry_on, commit, is_at_rest};
