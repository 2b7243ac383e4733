//! The listening socket, its file, and the lock that makes it ours.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};

use super::Connection;
use crate::error::During;
use crate::logic::Credentials;
use crate::{Config, Error};

/// How long a server without our lock has to show that it is alive.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The kernel lowers it to `net.core.somaxconn`.
const PENDING_CONNECTIONS_MAX: i32 = 4096;

/// A file that is removed on drop, unless another has taken its name.
struct OwnedPath {
    path: PathBuf,
    identity: (u64, u64),
}

impl OwnedPath {
    fn new(path: &Path, metadata: &fs::Metadata) -> Self {
        Self { path: path.to_owned(), identity: (metadata.dev(), metadata.ino()) }
    }

    fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|now| (now.dev(), now.ino()) == self.identity)
    }
}

impl Drop for OwnedPath {
    fn drop(&mut self) {
        if self.is_in_place() {
            // A file that stays is replaced by the next broker.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The fields drop in order, so the lock is released last.
pub struct Listener {
    /// Absent, as the lock is, for a socket that somebody else made and keeps.
    socket_file: Option<OwnedPath>,
    socket: OwnedFd,
    _lock: Option<(OwnedPath, File)>,
    pub path: PathBuf,
}

impl Listener {
    pub fn bind(config: &Config) -> Result<Self, Error> {
        let path = config.socket.clone();
        match Self::bind_if_free(config) {
            Ok(Some(listener)) => Ok(listener),
            Ok(None) => Err(Error::AlreadyRunning(path)),
            Err(cause) => Err(Error::Socket { path, cause }),
        }
    }

    pub fn inherit(socket: OwnedFd) -> io::Result<Self> {
        let address = SocketAddrUnix::try_from(net::getsockname(&socket)?)?;
        if sockopt::socket_type(&socket)? != SocketType::SEQPACKET
            || !sockopt::socket_acceptconn(&socket)?
        {
            return Err(io::Error::other("it is not a listening packet socket"));
        }
        rustix::io::ioctl_fionbio(&socket, true)?;
        let path = OsStr::from_bytes(address.path_bytes().unwrap_or(b"an abstract socket")).into();
        Ok(Self { socket_file: None, socket, _lock: None, path })
    }

    /// Gives `None` when nobody is waiting.
    pub(super) fn accept(&self) -> io::Result<Option<(Connection, Credentials)>> {
        match net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(socket) => Connection::accepted(socket).map(Some),
            Err(Errno::AGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes further connections fail at once. On an inherited socket they wait for the next broker.
    pub(super) fn refuse_newcomers(&self) {
        if self.socket_file.is_some() {
            let _ = net::shutdown(&self.socket, Shutdown::Read);
        }
    }

    fn bind_if_free(config: &Config) -> io::Result<Option<Self>> {
        let path = &config.socket;
        let address = SocketAddrUnix::new(path).during("the path is not usable for a socket")?;
        let Some(lock) = lock_beside(path)? else { return Ok(None) };
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                return Err(io::Error::other("something that is not a socket has that name"));
            }
            Ok(_) if is_served(&address).during("probing the existing socket")? => return Ok(None),
            Ok(_) => fs::remove_file(path).during("removing the stale socket")?,
            Err(_) => {}
        }
        let socket = packet_socket(SocketFlags::NONBLOCK)?;
        // The file is born with the socket's mode, and nobody can connect before `listen`.
        rustix::fs::fchmod(&socket, rustix::fs::Mode::empty()).during("fchmod")?;
        net::bind(&socket, &address).during("bind")?;
        let socket_file = OwnedPath::new(path, &fs::symlink_metadata(path)?);
        if config.socket_group.is_some() {
            std::os::unix::fs::lchown(path, None, config.socket_group)
                .during("setting its group")?;
        }
        fs::set_permissions(path, Permissions::from_mode(config.socket_mode))
            .during("setting its mode")?;
        net::listen(&socket, PENDING_CONNECTIONS_MAX).during("listen")?;
        Ok(Some(Self {
            socket_file: Some(socket_file),
            socket,
            _lock: Some(lock),
            path: path.clone(),
        }))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn packet_socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC | flags, None)
        .during("socket")
}

/// Gives `None` if another broker holds the lock.
fn lock_beside(socket: &Path) -> io::Result<Option<(OwnedPath, File)>> {
    let mut path = socket.as_os_str().to_owned();
    path.push(".lock");
    let path = Path::new(&path);
    let mut options = OpenOptions::new();
    // The folder may be /tmp, where anyone can leave a link or a pipe under this name.
    options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    loop {
        let file = options.open(path).during(format_args!("opening {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error).during("locking"),
        }
        // The last owner may have removed this file between our opening and locking it.
        let owned = OwnedPath::new(path, &file.metadata()?);
        if owned.is_in_place() {
            return Ok(Some((owned, file)));
        }
    }
}

/// The original server takes no lock, so it is found by connecting. A killed broker's ring can
/// keep its socket open for a moment, which shows as a reset instead of a greeting.
fn is_served(address: &SocketAddrUnix) -> io::Result<bool> {
    let probe = packet_socket(SocketFlags::empty())?;
    set_socket_timeout(&probe, Timeout::Send, Some(PROBE_TIMEOUT))?;
    set_socket_timeout(&probe, Timeout::Recv, Some(PROBE_TIMEOUT))?;
    let greeting = || net::recv(&probe, &mut [0; 8], RecvFlags::empty()).map(drop);
    match net::connect(&probe, address).and_then(|()| greeting()) {
        Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => Ok(true),
        Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::NOENT) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
