//! The lock beside a socket, which keeps two brokers that start together from both taking it.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::during::During;
use super::owned_path::{OwnedPath, beside, identity_of};
use super::socket::is_served;

const SUFFIX: &str = ".lock";

/// How long a lock's holder has to put a missing socket in place.
const WAIT_MAX: Duration = Duration::from_secs(2);

const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// The fields drop in order, so the file is gone before the lock is released.
pub struct Lock {
    pub path: OwnedPath,
    pub file: File,
}

impl Lock {
    /// A predecessor's.
    pub fn lent(socket: &Path, file: File) -> io::Result<Self> {
        let path = OwnedPath::lent(&beside(socket, SUFFIX), identity_of(&file.metadata()?));
        Ok(Self { path, file })
    }

    /// Gives `None` if another broker has it.
    pub fn try_take(socket: &Path) -> io::Result<Option<Self>> {
        let path = &beside(socket, SUFFIX);
        let mut options = OpenOptions::new();
        // The folder may be /tmp, where anyone can leave a link or a pipe under this name.
        options
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        loop {
            let file = options.open(path).during(format_args!("opening {}", path.display()))?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error).during("locking"),
            }
            // The last owner may have removed this file between our opening and locking it.
            let path = OwnedPath::new(path, &file.metadata()?);
            if path.is_in_place() {
                return Ok(Some(Self { path, file }));
            }
        }
    }

    /// The same, but waits a little for a holder that does not serve, and may be about to end.
    pub fn take(socket: &Path) -> io::Result<Option<Self>> {
        let until = Instant::now() + WAIT_MAX;
        loop {
            let lock = Self::try_take(socket)?;
            if lock.is_some() || is_served(socket)? || Instant::now() >= until {
                return Ok(lock);
            }
            std::thread::sleep(PROBE_INTERVAL);
        }
    }
}
