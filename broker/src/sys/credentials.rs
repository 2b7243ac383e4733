//! Who is at the other end of a socket. It goes through libc, since a pid from another namespace is
//! 0, which rustix's type cannot represent.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use fims_broker_logic::Credentials;
use rustix::io::Errno;

use super::during::During;
use super::mmsg::{last_errno, message_header};

/// The process that connected, or that began to listen.
pub fn of_peer(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    let mut ucred = [0; 3];
    get_option(socket, libc::SO_PEERCRED, &mut ucred).0.during("SO_PEERCRED")?;
    let [pid, uid, gid] = ucred;
    Ok(Credentials { pid, uid, gid })
}

pub fn groups_of_peer(socket: BorrowedFd<'_>) -> io::Result<Vec<u32>> {
    let mut groups = Vec::new();
    loop {
        match get_option(socket, libc::SO_PEERGROUPS, &mut groups) {
            // The list never changes.
            (Err(Errno::RANGE), needed) => groups.resize(needed, 0),
            (outcome, _) => return outcome.map(|()| groups).during("SO_PEERGROUPS"),
        }
    }
}

/// The process that sent the next bytes of a stream with `SO_PASSCRED`, which stay unread. It
/// is 0 if unknown.
pub fn pid_of_sender(socket: BorrowedFd<'_>) -> Result<u32, Errno> {
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::ucred);

    let mut byte = 0u8;
    let mut piece = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let mut header = message_header(&raw mut piece, 1).msg_hdr;
    // SAFETY: it has only integers, for which zero is valid.
    let mut control: Control = unsafe { std::mem::zeroed() };
    // The credentials come first, and leave no room for descriptors.
    (header.msg_control, header.msg_controllen) =
        ((&raw mut control).cast(), size_of::<Control>() as _);
    // SAFETY: the header points to `piece`, `byte` and `control`, and has their sizes.
    let bytes = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut header, libc::MSG_PEEK) };
    match (bytes, control.0.cmsg_type) {
        (..0, _) => Err(last_errno()),
        (_, libc::SCM_CREDENTIALS) => Ok(control.1.pid as u32),
        _ => Ok(0),
    }
}

/// Also gives how many numbers the option has.
fn get_option(socket: BorrowedFd<'_>, name: i32, value: &mut [u32]) -> (Result<(), Errno>, usize) {
    let (mut size, place) = (size_of_val(value) as libc::socklen_t, value.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `size` bytes to `value`, which is that large.
    let status =
        unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, place, &mut size) };
    (if status == 0 { Ok(()) } else { Err(last_errno()) }, size as usize / size_of::<u32>())
}
