//! `libfims.so`: the original's C++ interface, as `include/fims/libfims.h` declares it, on top of
//! the blocking client.
//!
//! `cpp` has the binary interface and all that is `unsafe`. The other modules have the behaviour.
//! They describe a failure on standard error where it happens, and give the `errno` for it.

mod connection;
#[allow(unsafe_code)]
mod cpp;
mod descriptor;
mod receiving;
mod report;

#[used]
static MARK: [u8; fims_os::LIBFIMS_MARK.len()] = fims_os::LIBFIMS_MARK;
