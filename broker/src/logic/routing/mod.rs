//! Who gets each frame. This is the fast path.

mod recent;
mod router;
mod staging;
mod turn;

pub use router::{Diverted, Router};
pub use turn::Turn;
