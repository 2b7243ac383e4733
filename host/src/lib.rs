//! What the fims broker, clients and tools all ask of the host: the size of a socket's send buffer,
//! key files, and how to tell our `libfims.so` from the original's.
//!
//! This crate serves the others of its workspace. No promise of compatibility covers it.

pub mod key_file;
mod send_buffer;

pub use self::send_buffer::SendBuffer;

/// Every build of our `libfims.so` holds these bytes, wherever it has been copied to.
pub const LIBFIMS_MARK: [u8; 24] = *b"libfims.so of fims-uring";
