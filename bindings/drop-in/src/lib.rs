//! The behaviour of the original's library, on top of the blocking client, for `libfims.so` and
//! `fims.node`. A failure is described on standard error where it happens, and gives its `errno`.
#![allow(missing_docs, reason = "it serves only those two")]

pub mod connection;
mod descriptor;
mod far_end;
pub mod receiving;
pub mod report;
mod watcher;

use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use fims_client::Frame;
pub use fims_lane::COPY_STEP_BYTES;

static OWN_USERNAME: LazyLock<Vec<u8>> = LazyLock::new(|| {
    fims_os::guest::cancellation::deferred(uzers::get_current_username)
        .map_or_else(|| uzers::get_current_uid().to_string().into_bytes(), OsStringExt::into_vec)
});

/// A message without a username has the receiver's own.
#[inline]
pub fn username_of<'a>(frame: &Frame<'a>) -> &'a [u8] {
    if frame.username.is_empty() { &OWN_USERNAME } else { frame.username }
}
