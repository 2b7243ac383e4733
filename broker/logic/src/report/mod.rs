//! What the operator learns: the counters, and the lines in the log about clients.

mod disconnection;
mod lag;
mod stats;
mod watchlist;

pub use disconnection::log_disconnection;
pub use lag::follow_lag;
pub use stats::stats;
pub use watchlist::Watchlist;
