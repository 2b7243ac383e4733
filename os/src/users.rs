//! Which processes use a connection that `fork` has given to several. Each holds a shared POSIX
//! record lock on one file. Such a lock is not inherited, and ends with its process.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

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

/// The same for any user. A broker that is part of a program must see that program's lock too.
#[allow(unsafe_code)]
pub fn any(file: impl AsFd) -> Option<u32> {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let mut lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the descriptor is open, and the call writes only to `lock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_OFD_GETLK, &mut lock) } {
        // Linux before 3.15 lacks it.
        -1 => other(file),
        _ => (lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid.max(0) as u32),
    }
}
