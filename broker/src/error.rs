use std::io;
use std::path::PathBuf;

use crate::IoDriver;

/// Why a broker did not start, or did not run to an orderly stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
    #[error("{0}")]
    Config(String),
    /// Another server owns the socket. It has not been disturbed.
    #[error("another broker is serving {}", .0.display())]
    AlreadyRunning(PathBuf),
    /// The socket or its lock file could not be set up.
    #[error("cannot listen on {}: {cause}", path.display())]
    Socket {
        /// The socket.
        path: PathBuf,
        /// What failed.
        cause: io::Error,
    },
    /// The access rules could not be read.
    #[error("cannot use the access file {}: {cause}", path.display())]
    AccessFile {
        /// The file.
        path: PathBuf,
        /// What is wrong, and on which line.
        cause: String,
    },
    /// The original's key file could not be read.
    #[error("cannot read the legacy key file {}: {cause}", path.display())]
    LegacyKeyFile {
        /// The file.
        path: PathBuf,
        /// What failed.
        cause: io::Error,
    },
    /// The driver that was asked for, or the last resort of `auto`, does not work on this host.
    #[error("the {driver} driver cannot start: {cause}")]
    Driver {
        /// The driver.
        driver: IoDriver,
        /// What failed.
        cause: io::Error,
    },
    /// The running broker did not hand over, and carries on.
    #[error("cannot take over: {0}")]
    Takeover(io::Error),
    /// A worker failed, and the others were stopped.
    #[error("a worker failed: {0}")]
    Worker(io::Error),
}
