//! What the fims broker, clients and tools all ask of the host: the size of a socket's send buffer,
//! key files, a log that never blocks, what is unwise in a URI, who uses a connection, what a
//! library needs in another's process, and how to tell our `libfims.so` from the original's.
//!
//! It serves the other crates of its workspace.

pub mod guest;
pub mod key_file;
mod log_queue;
mod send_buffer;
pub mod text;
pub mod uri;
pub mod users;

pub use self::log_queue::LogQueue;
pub use self::send_buffer::SendBuffer;

/// Every build of our `libfims.so` holds these bytes, wherever it has been copied to.
pub const LIBFIMS_MARK: [u8; 24] = *b"libfims.so of fims-uring";
