//! The fims wire format, layout 1: bytes to borrowed views and back. No I/O, and reading
//! allocates nothing.
//!
//! ```
//! use fims_wire::{Dialect, Frame};
//!
//! let sent = Frame {
//!     method: b"set",
//!     uri: b"/site/soc",
//!     process_name: b"example",
//!     body: b"87",
//!     ..Frame::default()
//! };
//! let mut packet = Vec::new();
//! sent.append_to(&mut packet, Dialect::Long)?;
//! assert_eq!(Frame::parse(&packet, Dialect::Long)?, sent);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "envelope")]
pub mod envelope;
pub mod extension;
mod frame;
mod handshake;
#[cfg(feature = "legacy")]
pub mod legacy;
#[cfg(feature = "seal")]
pub mod seal;
#[cfg(feature = "stats")]
pub mod stats;
pub mod subscription;
pub mod uri;

pub use frame::{Dialect, FieldTooLong, Frame, Header, Malformed};
pub use handshake::{Greeting, LAYOUT_VERSION};

/// Where the broker listens unless told otherwise.
pub const DEFAULT_SOCKET: &str = "/tmp/FlexGen_FIMS_Server.socket";

/// The environment variable that names another socket, for the broker and every client.
pub const SOCKET_VARIABLE: &str = "FIMS_SOCKET";

/// The largest frame that a broker may advertise: existing C++ clients have buffers of this size.
pub const MESSAGE_BYTES_MAX: usize = 924_288;

/// The longest method, uri, replyto, process name or username.
pub const FIELD_BYTES_MAX: usize = 255;

/// The process name on every frame that the broker itself writes.
pub const BROKER_NAME: &[u8] = b"fims_server";
