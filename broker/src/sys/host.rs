//! What the host allows.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::during::During;

/// The CPUs that this thread may run on, or none if that cannot be learnt.
pub fn allowed_cpus() -> Vec<usize> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

pub fn pin_to(cpu: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}

pub fn packet_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).during("socketpair")
}

/// Grows the descriptor table now to take this many. In a process with threads, each growth waits
/// for the kernel's other readers, which takes longer than a whole takeover may.
pub fn reserve_descriptors(any: BorrowedFd<'_>, count: usize) {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let highest = (count as u64).min(limit.saturating_sub(1));
    // A failure costs only time.
    let _ = rustix::io::fcntl_dupfd_cloexec(any, highest.try_into().unwrap_or(0));
}

/// When `CLOCK_MONOTONIC` stood at zero. An `Instant` is on that clock, but does not show its value.
pub fn epoch() -> Option<Instant> {
    let try_once = |_| {
        let before = Instant::now();
        before.checked_sub(Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?)
    };
    // Each is too early by the time between its two looks at the clock.
    (0..8).filter_map(try_once).max()
}

/// Gives freed heap back to the system, which glibc otherwise keeps for good.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and touches only memory that is already free.
    unsafe {
        libc::malloc_trim(0)
    };
}
