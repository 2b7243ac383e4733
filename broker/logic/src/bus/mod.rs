//! What the workers share.
//!
//! Locks are taken in this order, and never two outboxes at once: the hold on snapshots or on
//! routing, then the parked sessions, the table's editor or the registry, then one peer's outbox or
//! profile. No lock is taken under that of the last values.

mod access;
mod context;
mod entries;
mod last_values;
mod lifecycle;
mod per_worker;
mod presence;
mod registry;
mod routes;
mod shared;
mod table;
mod unheard;

pub use context::{Action, Context};
pub use last_values::{Journal, LastValues};
pub use presence::Presence;
pub use routes::{Edition, Route};
pub use shared::Bus;
pub use table::Alike;
pub use unheard::Unheard;
