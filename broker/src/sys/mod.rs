//! Sockets, files and the other things that the host provides, as plain system calls.
#![allow(unsafe_code)]

mod bells;
mod channel;
mod credentials;
mod descriptor;
mod during;
mod event_fd;
mod file_watch;
pub mod host;
mod lane;
mod listener;
mod lock;
pub mod mmsg;
mod owned_path;
mod socket;
mod socket_files;
mod timer;
mod transport;
mod unread;
mod wait_limit;

pub use self::bells::{AtOnce, Bells};
pub use self::channel::{Channel, Incoming};
pub use self::during::During;
pub use self::event_fd::EventFd;
pub use self::file_watch::FileWatch;
pub use self::listener::{Claim, Listener};
pub use self::owned_path::beside;
pub use self::timer::Timer;
pub use self::transport::{Awaited, SEND_FLAGS, UnixTransport, Zero};
pub use self::wait_limit::{WaitLimit, stopping};
