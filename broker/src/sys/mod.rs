//! Sockets, files and the other things that the host provides, as plain system calls.
#![allow(unsafe_code)]

mod channel;
pub mod connection;
mod during;
mod event_fd;
pub mod host;
mod listener;
mod owned_path;
mod wait_limit;

pub use self::channel::{Channel, Incoming};
pub use self::connection::Connection;
pub use self::during::During;
pub use self::event_fd::EventFd;
pub use self::listener::Listener;
pub use self::owned_path::beside;
pub use self::wait_limit::{WaitLimit, stopping};
