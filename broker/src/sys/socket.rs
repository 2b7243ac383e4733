//! Unix sockets by their path: making one, and learning whether anyone serves it.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Gid, getegid, geteuid, getgroups};

use super::during::During;
use super::owned_path::{OwnedPath, folder_of, remove_if_present};

/// How long a server has to show that it is alive.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The kernel lowers it to `net.core.somaxconn`.
const PENDING_CONNECTIONS_MAX: i32 = 4096;

/// Who may use a file.
#[derive(Clone, Copy)]
pub struct Ownership {
    pub mode: u32,
    pub group: Option<u32>,
}

impl Ownership {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self { mode: metadata.mode() & 0o7777, group: Some(metadata.gid()) }
    }

    pub fn give_to(self, path: &Path) -> io::Result<()> {
        if self.group.is_some() {
            std::os::unix::fs::lchown(path, None, self.group).during("setting its group")?;
        }
        fs::set_permissions(path, Permissions::from_mode(self.mode)).during("setting its mode")
    }
}

/// Finds what rules out a socket at this path, and changes nothing.
pub fn check_place(path: &Path, ownership: Ownership) -> io::Result<()> {
    address_of(path)?;
    let is_member = |gid| getegid() == gid || getgroups().is_ok_and(|all| all.contains(&gid));
    if ownership
        .group
        .is_some_and(|gid| !geteuid().is_root() && !is_member(Gid::from_raw_unchecked(gid)))
    {
        return Err(io::Error::other("this user is not in the group that it is to have"));
    }
    if has_socket(path)? {
        return Ok(());
    }
    // With the dot, a file in the folder's place is an error too.
    access(folder_of(path).join("."), Access::WRITE_OK | Access::EXEC_OK).during("its folder")
}

fn has_socket(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(found) if !found.file_type().is_socket() => {
            Err(io::Error::other("something that is not a socket has that name"))
        }
        found => Ok(found.is_ok()),
    }
}

/// Gives `None` if something is serving that name.
pub fn listen_at(
    path: &Path,
    kind: SocketType,
    ownership: Ownership,
) -> io::Result<Option<(OwnedFd, OwnedPath)>> {
    let address = address_of(path)?;
    if has_socket(path)? {
        if is_served(path)? {
            return Ok(None);
        }
        remove_if_present(path).during("removing the stale socket")?;
    }
    let socket = unix_socket(kind, SocketFlags::NONBLOCK)?;
    // The file is born with the socket's mode, and nobody can connect before `listen`.
    rustix::fs::fchmod(&socket, rustix::fs::Mode::empty()).during("fchmod")?;
    net::bind(&socket, &address).during("bind")?;
    let file = OwnedPath::new(path, &fs::symlink_metadata(path)?);
    ownership.give_to(path)?;
    net::listen(&socket, PENDING_CONNECTIONS_MAX).during("listen")?;
    Ok(Some((socket, file)))
}

/// The original server takes no lock, so it is found by connecting. A killed broker's ring can
/// keep its socket open for a moment, which shows as a reset instead of a greeting.
pub fn is_served(path: &Path) -> io::Result<bool> {
    let socket = unix_socket(SocketType::SEQPACKET, SocketFlags::empty())?;
    set_socket_timeout(&socket, Timeout::Send, Some(PROBE_TIMEOUT))?;
    set_socket_timeout(&socket, Timeout::Recv, Some(PROBE_TIMEOUT))?;
    let greeting = || net::recv(&socket, &mut [0; 8], RecvFlags::empty()).map(drop);
    match net::connect(&socket, &address_of(path)?).and_then(|()| greeting()) {
        Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => Ok(true),
        Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::NOENT) => Ok(false),
        Err(error) => Err(error).during("probing the existing socket"),
    }
}

pub fn address_of(path: &Path) -> io::Result<SocketAddrUnix> {
    SocketAddrUnix::new(path).during("the path is not usable for a socket")
}

pub fn unix_socket(kind: SocketType, flags: SocketFlags) -> io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC | flags, None).during("socket")
}
