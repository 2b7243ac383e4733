//! Several packets in one system call.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use arrayvec::ArrayVec;
use fims_broker_logic::{PACKETS_MAX, Packets};
use rustix::io::Errno;
use rustix::net::SendFlags;

/// Gives how many were sent, and why the next was not.
pub fn send(
    socket: BorrowedFd<'_>,
    packets: &Packets<'_>,
    flags: SendFlags,
) -> (usize, Option<Errno>) {
    let mut headers: ArrayVec<libc::mmsghdr, PACKETS_MAX> = ArrayVec::new();
    // `IoSlice` is guaranteed to be laid out as `iovec`, and the kernel only reads it.
    headers
        .extend(packets.iter().map(|it| message_header(it.as_ptr().cast_mut().cast(), it.len())));
    let mut sent = 0;
    // A call that stops part-way does not say why; the next one does.
    while sent < headers.len() {
        let (rest, count) = (headers[sent..].as_mut_ptr(), headers.len() - sent);
        // SAFETY: `rest` is that many headers, and each points into `packets`, which is borrowed.
        let count =
            unsafe { libc::sendmmsg(socket.as_raw_fd(), rest, count as _, flags.bits() as _) };
        match usize::try_from(count) {
            Ok(count) => sent += count,
            Err(_) => return (sent, Some(last_errno())),
        }
    }
    (sent, None)
}

pub fn message_header(pieces: *mut libc::iovec, count: usize) -> libc::mmsghdr {
    // SAFETY: it has only integers and pointers, for which zero is valid.
    let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
    header.msg_hdr.msg_iov = pieces;
    header.msg_hdr.msg_iovlen = count as _;
    header
}

pub fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
