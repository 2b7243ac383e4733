//! Who gets each frame. This is the fast path.

mod fan_out;
mod forwarding;
mod groups;
mod lone_frame;
mod recent;
mod router;
mod staging;
mod target;
mod turn;

pub use router::{Diverted, Router};
pub use turn::Turn;
