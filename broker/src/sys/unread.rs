//! What the kernel tells of the packets that a socket's other end has not read.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::LazyLock;

use rustix::net::{self, SendFlags};

use super::host;

/// A packet up to this size lies in one allocation, whose size is a power of two.
const LINEAR_BYTES_MAX: usize = 16_000;

/// What shares that allocation, and what comes on top of it.
const TRAILER_BYTES: usize = 320;
const HEAD_BYTES: usize = 256;

/// That of the smallest packet, which differs most between kernels.
static CHARGE_MIN: LazyLock<usize> = LazyLock::new(|| {
    let probe = |(socket, _other): (_, _)| {
        net::send(&socket, &[0], SendFlags::NOSIGNAL).ok().map(|_| charge_of(AsFd::as_fd(&socket)))
    };
    host::packet_pair().ok().and_then(probe).unwrap_or(768)
});

/// The kernel memory that they take.
pub fn charge_of(socket: BorrowedFd<'_>) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request, which sockets know as SIOCOUTQ, writes one `int`. It cannot fail on a
    // Unix socket.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes as usize
}

/// About how much these packets add to that. With none, the bytes have joined another's.
#[inline]
pub fn charge_for(packets: usize, bytes: usize) -> usize {
    match bytes.checked_div(packets) {
        None => bytes,
        Some(LINEAR_BYTES_MAX..) => bytes + packets * *CHARGE_MIN,
        Some(each) => {
            packets * ((each + TRAILER_BYTES).next_power_of_two() + HEAD_BYTES).max(*CHARGE_MIN)
        }
    }
}
