//! What the fims broker, clients and tools all ask of the host: the size of a socket's send buffer,
//! and key files.
//!
//! This crate serves the others of its workspace. No promise of compatibility covers it.

pub mod key_file;
mod send_buffer;

pub use self::send_buffer::SendBuffer;
