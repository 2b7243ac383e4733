//! Moving a bus to another process: what is said, and how it is made from one bus and into another.
//!
//! What can be large (descriptors, subscriptions, backlogs) is copied while the old bus runs, in
//! rounds that each send only what has changed. The last round, with the bus paused, adds the rest.

mod export;
mod import;
pub mod record;

pub use export::{Export, Sink};
pub use import::Import;

/// What is wrong with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

pub(super) fn require(holds: bool, otherwise: &'static str) -> Result<(), Invalid> {
    holds.then_some(()).ok_or(Invalid(otherwise))
}
