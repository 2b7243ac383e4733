//! Telling of a loss that the program may hear of in no other way.

use std::fmt::Display;

/// It goes to the log or, if that would drop it, to standard error.
pub fn report(loss: impl Display) {
    if log::log_enabled!(log::Level::Warn) {
        log::warn!("{loss}");
    } else {
        fims_os::guest::print(&format!("fims: {loss}\n"));
    }
}
