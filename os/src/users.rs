//! Which processes use a connection that `fork` has given to several. Each holds a shared POSIX
//! record lock on one file. Such a lock is not inherited, and ends with its process.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};

/// Counts this process in, until it closes any descriptor of the file.
pub fn join(file: impl AsFd) -> io::Result<()> {
    Ok(fcntl_lock(file, FlockOperation::NonBlockingLockShared)?)
}

/// Counts this process out.
pub fn leave(file: impl AsFd) {
    // It can only fail where no lock can be had.
    let _ = fcntl_lock(file, FlockOperation::NonBlockingUnlock);
}

/// The pid of some other user. It is 0 for one in another namespace, or if the kernel cannot tell.
pub fn other(file: impl AsFd) -> Option<u32> {
    let holder = fcntl_getlk(file, &Flock::from(FlockType::WriteLock));
    holder.map_or(Some(0), |lock| lock.map(|lock| Pid::as_raw(lock.pid) as u32))
}
