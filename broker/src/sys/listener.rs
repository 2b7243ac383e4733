//! A listening socket, its file, and the lock that makes it ours.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};

use super::Connection;
use super::during::During;
use super::owned_path::{OwnedPath, beside, identity_of};
use crate::logic::Credentials;
use crate::logic::record::FileIdentity;
use crate::{Config, Error};

/// How long a server without our lock has to show that it is alive.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The kernel lowers it to `net.core.somaxconn`.
const PENDING_CONNECTIONS_MAX: i32 = 4096;

const LOCK_SUFFIX: &str = ".lock";

/// The fields drop in order, so the lock is released last.
pub struct Listener {
    /// Absent, as the lock is, for a socket that somebody else made and keeps.
    socket_file: Option<OwnedPath>,
    socket: OwnedFd,
    lock: Option<(OwnedPath, File)>,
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

    /// A stream socket that only this user and root can reach, for [takeovers](crate::takeover).
    pub fn bind_private(path: &Path) -> io::Result<Self> {
        Self::listen_at(path, SocketType::STREAM, 0o600, None)?
            .ok_or_else(|| io::Error::other("another program listens there"))
    }

    pub fn inherit(socket: OwnedFd) -> io::Result<Self> {
        Self::around(socket, SocketType::SEQPACKET)
    }

    /// A predecessor's listener. Its files are left alone until [`set_ours`](Self::set_ours).
    pub fn borrow(
        socket: OwnedFd,
        kind: SocketType,
        (path, identity): (&Path, Option<FileIdentity>),
        lock: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let mut listener = Self::around(socket, kind)?;
        listener.socket_file = identity.map(|identity| OwnedPath::lent(path, identity));
        if let Some(lock) = lock.map(File::from) {
            let file = OwnedPath::lent(&beside(path, LOCK_SUFFIX), identity_of(&lock.metadata()?));
            listener.lock = Some((file, lock));
        }
        Ok(listener)
    }

    pub fn file_identity(&self) -> Option<FileIdentity> {
        self.socket_file.as_ref().map(|file| file.identity)
    }

    pub fn lock(&self) -> Option<BorrowedFd<'_>> {
        self.lock.as_ref().map(|(_, lock)| lock.as_fd())
    }

    /// Says whether this broker is the one to close the socket and remove its files.
    pub fn set_ours(&self, is_ours: bool) {
        let files = self.socket_file.iter().chain(self.lock.iter().map(|(file, _)| file));
        files.for_each(|file| file.set_ours(is_ours));
    }

    /// Gives `None` when nobody is waiting.
    pub fn accept_socket(&self) -> io::Result<Option<OwnedFd>> {
        match net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(socket) => Ok(Some(socket)),
            Err(Errno::AGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn accept(&self) -> io::Result<Option<(Connection, Credentials)>> {
        self.accept_socket()?.map(Connection::accepted).transpose()
    }

    /// Makes further connections fail at once. On a socket that is not ours they wait for the next
    /// broker.
    pub fn refuse_newcomers(&self) {
        if self.socket_file.as_ref().is_some_and(OwnedPath::is_ours) {
            let _ = net::shutdown(&self.socket, Shutdown::Read);
        }
    }

    fn around(socket: OwnedFd, kind: SocketType) -> io::Result<Self> {
        let address = SocketAddrUnix::try_from(net::getsockname(&socket)?)?;
        if sockopt::socket_type(&socket)? != kind || !sockopt::socket_acceptconn(&socket)? {
            return Err(io::Error::other("it is not a listening packet socket"));
        }
        rustix::io::ioctl_fionbio(&socket, true)?;
        let path = OsStr::from_bytes(address.path_bytes().unwrap_or(b"an abstract socket")).into();
        Ok(Self { socket_file: None, socket, lock: None, path })
    }

    fn bind_if_free(config: &Config) -> io::Result<Option<Self>> {
        address_of(&config.socket)?;
        let Some(lock) = lock_beside(&config.socket)? else { return Ok(None) };
        let (mode, group) = (config.socket_mode, config.socket_group);
        let listener = Self::listen_at(&config.socket, SocketType::SEQPACKET, mode, group)?;
        Ok(listener.map(|listener| Self { lock: Some(lock), ..listener }))
    }

    /// Gives `None` if something is serving that name.
    fn listen_at(
        path: &Path,
        kind: SocketType,
        mode: u32,
        group: Option<u32>,
    ) -> io::Result<Option<Self>> {
        let address = address_of(path)?;
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                return Err(io::Error::other("something that is not a socket has that name"));
            }
            Ok(_) if is_served(&address).during("probing the existing socket")? => return Ok(None),
            Ok(_) => fs::remove_file(path).during("removing the stale socket")?,
            Err(_) => {}
        }
        let socket = unix_socket(kind, SocketFlags::NONBLOCK)?;
        // The file is born with the socket's mode, and nobody can connect before `listen`.
        rustix::fs::fchmod(&socket, rustix::fs::Mode::empty()).during("fchmod")?;
        net::bind(&socket, &address).during("bind")?;
        let socket_file = OwnedPath::new(path, &fs::symlink_metadata(path)?);
        if group.is_some() {
            std::os::unix::fs::lchown(path, None, group).during("setting its group")?;
        }
        fs::set_permissions(path, Permissions::from_mode(mode)).during("setting its mode")?;
        net::listen(&socket, PENDING_CONNECTIONS_MAX).during("listen")?;
        Ok(Some(Self { socket_file: Some(socket_file), socket, lock: None, path: path.into() }))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub(super) fn address_of(path: &Path) -> io::Result<SocketAddrUnix> {
    SocketAddrUnix::new(path).during("the path is not usable for a socket")
}

pub(super) fn unix_socket(kind: SocketType, flags: SocketFlags) -> io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC | flags, None).during("socket")
}

/// Gives `None` if another broker has the lock.
fn lock_beside(socket: &Path) -> io::Result<Option<(OwnedPath, File)>> {
    let path = &beside(socket, LOCK_SUFFIX);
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
    let probe = unix_socket(SocketType::SEQPACKET, SocketFlags::empty())?;
    set_socket_timeout(&probe, Timeout::Send, Some(PROBE_TIMEOUT))?;
    set_socket_timeout(&probe, Timeout::Recv, Some(PROBE_TIMEOUT))?;
    let greeting = || net::recv(&probe, &mut [0; 8], RecvFlags::empty()).map(drop);
    match net::connect(&probe, address).and_then(|()| greeting()) {
        Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => Ok(true),
        Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::NOENT) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
