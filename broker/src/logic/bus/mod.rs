//! What the workers share.
//!
//! Locks are taken in this order, and never two outboxes at once: the parked sessions, the table's
//! editor or the registry, then one peer's outbox or profile.

mod access;
mod context;
mod entries;
mod lifecycle;
mod per_worker;
mod registry;
mod routes;
mod shared;
mod table;
mod unheard;

pub use context::{Action, Context};
pub use routes::Edition;
pub use shared::Bus;
pub use table::Alike;
pub use unheard::Unheard;
