//! Plain types that the rest of the logic is written in.

mod access;
mod allowance;
mod answer;
mod class;
mod descriptor;
mod lane;
mod last_value;
mod packets;
mod reason;
pub mod record;
mod settings;
mod snapshot;
mod stage;
mod stall;
mod subscription;
pub(super) mod sync;
mod transport;

pub use access::{Permit, Rule, Rules};
pub use allowance::Allowances;
pub use answer::Answer;
pub use class::Class;
pub use descriptor::Descriptor;
pub use lane::{Lane, LaneState, Rings};
pub use last_value::{Allocated, Key, LastValue, Values};
pub use packets::{PACKETS_MAX, Packets};
pub use reason::Reason;
pub use settings::{ACCEPTING_WORKER, Placement, Settings};
pub use snapshot::{Selection, Snapshot};
pub use stage::Stage;
pub use stall::Stall;
pub use subscription::{Group, Subscription, Subscriptions, canonical};
pub use transport::{Credentials, Forwarded, Received, Stop, Transport, Writer, Written};
