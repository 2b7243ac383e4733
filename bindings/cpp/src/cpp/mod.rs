//! The binary interface: each symbol under the name that the Itanium C++ ABI gives it, on a 64-bit
//! host. Every exported function requires of its arguments what the header's declaration does, and
//! takes a null pointer besides.

mod frames;
mod message;
mod object;
mod strings;

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::Errno;

/// Runs the body of an exported function. For a failure or a panic it sets `errno` and gives
/// `failed`.
#[inline(always)]
fn call<T>(failed: T, body: impl FnOnce() -> Result<T, Errno>) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Errno::IO)).unwrap_or_else(|errno| {
        set_errno(errno);
        failed
    })
}

fn set_errno(errno: Errno) {
    // SAFETY: the C library gives the address of this thread's `errno`.
    unsafe { *libc::__errno_location() = errno.raw_os_error() };
}
