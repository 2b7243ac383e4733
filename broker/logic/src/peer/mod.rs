//! One client: what all workers know of it, its reading side and its writing side.

mod backlog;
mod outbox;
mod session;
mod shared;

pub use backlog::{Backlog, Queued};
pub use outbox::{Copies, Drain, Outbox, Run, Standing};
pub use session::{Hold, Reading, Session};
pub use shared::Peer;
