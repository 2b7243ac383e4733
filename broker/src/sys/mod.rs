//! Sockets, files and the other things that the host provides, as plain system calls.
#![allow(unsafe_code)]

mod channel;
pub mod connection;
mod during;
mod event_fd;
mod file_watch;
pub mod host;
mod lane;
mod listener;
mod lock;
mod owned_path;
mod socket;
mod socket_files;
mod wait_limit;

pub use self::channel::{Channel, Incoming};
pub use self::connection::{Connection, RoomEvent};
pub use self::during::During;
pub use self::event_fd::EventFd;
pub use self::file_watch::FileWatch;
pub use self::listener::{Claim, Listener};
pub use self::owned_path::beside;
pub use self::wait_limit::{WaitLimit, stopping};
