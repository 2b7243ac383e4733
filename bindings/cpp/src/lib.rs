//! `libfims.so`: the original's C++ interface, as `include/fims/libfims.h` declares it, on top of
//! the blocking client.
//!
//! `cpp` has the binary interface and all that is `unsafe`. `fims_drop_in` has the behaviour.

#[allow(unsafe_code)]
mod cpp;

use fims_drop_in::{connection, receiving, report};

/// A signal handler may send or close while its thread is in `malloc`.
#[global_allocator]
static ALLOCATOR: fims_os::guest::Allocator = fims_os::guest::Allocator;

#[used]
static MARK: [u8; fims_os::LIBFIMS_MARK.len()] = fims_os::LIBFIMS_MARK;
