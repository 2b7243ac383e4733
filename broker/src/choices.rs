//! The settings that are a choice among names.

use std::fmt;

/// Which worker reads a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Placement {
    /// The first, until it is busy and there is load to share
    Adaptive,
    /// Each in turn, once the connection has sent its first frame
    Spread,
}

/// How the bytes are moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum IoDriver {
    /// `uring` if that starts on this host, and otherwise `epoll`
    Auto,
    /// io_uring with buffer rings and multishot receives, from Linux 6.1
    Uring,
    /// io_uring with only what Linux 5.10 has
    #[value(name = "uring-5.10")]
    Uring510,
    /// For older kernels, and for hosts that forbid io_uring
    Epoll,
}

impl fmt::Display for IoDriver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = clap::ValueEnum::to_possible_value(self).ok_or(fmt::Error)?;
        formatter.pad(value.get_name())
    }
}

/// What a broker that takes over has of its predecessor's only if its own settings ask for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Loss {
    /// Anyone who can open the socket may then do anything
    AccessRules,
    /// Those outside the new --retain prefixes, or over the new --retain-bytes
    LastValues,
    /// Clients that use the original's encryption can then subscribe no more
    LegacyKey,
    /// Waiting messages are then delivered however old they are
    AgeLimits,
}
