//! A listening socket, and its claim to a path.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use rustix::io::Errno;
use rustix::net::{self, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use super::UnixTransport;
use super::lock::Lock;
use super::owned_path::OwnedPath;
use super::socket::{Ownership, check_place, listen_at};
use super::socket_files::{Restored, SocketFiles};
use crate::{Config, Error};
use fims_broker_logic::Credentials;
use fims_broker_logic::record::FileIdentity;

const PRIVATE: Ownership = Ownership { mode: 0o600, group: None };

pub struct Listener {
    state: Mutex<State>,
    /// Never empty. The last is the one at the path. Those before it have lost their file, and
    /// stay until their waiting connections are accepted.
    sockets: Mutex<VecDeque<Arc<OwnedFd>>>,
    pub path: PathBuf,
}

enum State {
    /// Somebody else made the socket, and keeps its file.
    Inherited,
    Claimed(SocketFiles),
    /// The broker is stopping, or another server has the path.
    GivenUp,
}

/// A listener's files, which nothing else changes for as long as this is held.
pub struct Claim<'a> {
    listener: &'a Listener,
    state: MutexGuard<'a, State>,
}

impl Listener {
    /// Finds what would keep [`bind`](Self::bind) from succeeding once the path is free.
    pub fn check(config: &Config) -> Result<(), Error> {
        check_place(&config.socket, config.into())
            .map_err(|cause| Error::Socket { path: config.socket.clone(), cause })
    }

    pub fn bind(config: &Config) -> Result<Self, Error> {
        Self::check(config)?;
        let path = &config.socket;
        let bind = || {
            let Some(lock) = Lock::take(path)? else { return Ok(None) };
            Self::bind_if_free(path, SocketType::SEQPACKET, config.into(), Some(lock))
        };
        let bound = bind().map_err(|cause| Error::Socket { path: path.clone(), cause })?;
        bound.ok_or_else(|| Error::AlreadyRunning(path.clone()))
    }

    /// A stream socket that only this user and root can reach, for [takeovers](crate::takeover).
    pub fn bind_private(path: &Path) -> io::Result<Self> {
        Self::bind_if_free(path, SocketType::STREAM, PRIVATE, None)?
            .ok_or_else(|| io::Error::other("another program listens there"))
    }

    /// A predecessor's listener. Its files are left alone until [`Claim::set_ours`].
    pub fn borrow(
        socket: OwnedFd,
        config: &Config,
        identity: Option<FileIdentity>,
        lock: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let listener = Self::inherit(socket, SocketType::SEQPACKET)?;
        listener.lent(SocketType::SEQPACKET, (&config.socket, identity), config.into(), lock)
    }

    pub fn borrow_private(
        socket: OwnedFd,
        file: (&Path, Option<FileIdentity>),
    ) -> io::Result<Self> {
        Self::inherit(socket, SocketType::STREAM)?.lent(SocketType::STREAM, file, PRIVATE, None)
    }

    pub fn claim(&self) -> Claim<'_> {
        Claim { listener: self, state: self.state.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// The one to wait on when nobody is waiting.
    pub fn socket(&self) -> Arc<OwnedFd> {
        self.sockets()[0].clone()
    }

    /// Gives `None` when nobody is waiting.
    pub fn accept_socket(&self) -> io::Result<Option<OwnedFd>> {
        let mut sockets = self.sockets();
        loop {
            match net::accept_with(&*sockets[0], SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(socket) => return Ok(Some(socket)),
                Err(Errno::AGAIN | Errno::INVAL) if sockets.len() > 1 => _ = sockets.pop_front(),
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn accept(&self) -> io::Result<Option<(UnixTransport, Credentials)>> {
        self.accept_socket()?.map(UnixTransport::accepted).transpose()
    }

    fn sockets(&self) -> MutexGuard<'_, VecDeque<Arc<OwnedFd>>> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new(socket: OwnedFd, path: PathBuf, state: State) -> Self {
        Self { state: state.into(), sockets: VecDeque::from([socket.into()]).into(), path }
    }

    /// One that somebody else made.
    pub fn inherit(socket: OwnedFd, kind: SocketType) -> io::Result<Self> {
        let address = SocketAddrUnix::try_from(net::getsockname(&socket)?)?;
        if sockopt::socket_type(&socket)? != kind || !sockopt::socket_acceptconn(&socket)? {
            return Err(io::Error::other("it is not a listening packet socket"));
        }
        rustix::io::ioctl_fionbio(&socket, true)?;
        let path = OsStr::from_bytes(address.path_bytes().unwrap_or(b"an abstract socket")).into();
        Ok(Self::new(socket, path, State::Inherited))
    }

    /// `ownership` is for a file that is missing already.
    fn lent(
        self,
        kind: SocketType,
        (path, identity): (&Path, Option<FileIdentity>),
        ownership: Ownership,
        lock: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let Some(identity) = identity else { return Ok(self) };
        let mut file = OwnedPath::lent(path, identity);
        // Clients stay where they are, even if this broker was told another path.
        if !file.is_in_place() && self.path.is_absolute() {
            file = OwnedPath::lent(&self.path, identity);
        }
        let found = fs::symlink_metadata(&file.path).ok().filter(|_| file.is_in_place());
        let ownership = found.as_ref().map_or(ownership, Ownership::of);
        let lock = lock.map(|lock| Lock::lent(&file.path, lock.into())).transpose()?;
        let state = State::Claimed(SocketFiles::new(file, lock, kind, ownership));
        Ok(Self { state: state.into(), ..self })
    }

    fn bind_if_free(
        path: &Path,
        kind: SocketType,
        ownership: Ownership,
        lock: Option<Lock>,
    ) -> io::Result<Option<Self>> {
        Ok(listen_at(path, kind, ownership)?.map(|(socket, file)| {
            let files = SocketFiles::new(file, lock, kind, ownership);
            Self::new(socket, path.into(), State::Claimed(files))
        }))
    }
}

impl Claim<'_> {
    /// The socket that is at the path.
    pub fn socket(&self) -> Arc<OwnedFd> {
        let sockets = self.listener.sockets();
        sockets[sockets.len() - 1].clone()
    }

    pub fn file_identity(&self) -> Option<FileIdentity> {
        self.files().map(|files| files.socket.identity)
    }

    pub fn lock(&self) -> Option<BorrowedFd<'_>> {
        Some(self.files()?.lock.as_ref()?.file.as_fd())
    }

    /// Says whether this broker is the one to close the socket and to look after its files.
    pub fn set_ours(&self, is_ours: bool) {
        self.files().into_iter().for_each(|files| files.set_ours(is_ours));
    }

    pub fn is_given_up(&self) -> bool {
        matches!(*self.state, State::GivenUp)
    }

    pub fn needs_restoring(&self) -> bool {
        self.files().is_some_and(|files| files.socket.is_ours() && !files.are_in_place())
    }

    pub fn paths_to_watch(&self) -> Vec<PathBuf> {
        self.files().map(SocketFiles::paths).unwrap_or_default()
    }

    /// Puts back the files that are missing. If another server has the path it keeps it, also after
    /// it ends, since it may be about to start again.
    pub fn restore(&mut self) -> io::Result<()> {
        let needs_restoring = self.needs_restoring();
        let (State::Claimed(files), true) = (&mut *self.state, needs_restoring) else {
            return Ok(());
        };
        match files.restore()? {
            Restored::SameSocket => {}
            Restored::NewSocket(socket) => {
                let mut sockets = self.listener.sockets();
                // That also wakes whoever waits on them.
                sockets.iter().for_each(refuse_newcomers);
                sockets.push_back(socket.into());
            }
            Restored::TakenByAnother => {
                *self.state = State::GivenUp;
                tracing::error!(
                    "another server has taken {}; this broker keeps its clients, but no new ones \
                     can reach it",
                    self.listener.path.display()
                );
            }
        }
        Ok(())
    }

    /// Leaves the path to the next broker, and makes further connections fail at once. On a socket
    /// that is not ours they wait for the next broker.
    pub fn withdraw(&mut self) {
        if self.files().is_some_and(|files| files.socket.is_ours()) {
            self.listener.sockets().iter().for_each(refuse_newcomers);
            // They would wait for a greeting until this broker has drained.
            while let Ok(Some(_)) = self.listener.accept_socket() {}
        }
        *self.state = State::GivenUp;
    }

    fn files(&self) -> Option<&SocketFiles> {
        match &*self.state {
            State::Claimed(files) => Some(files),
            State::Inherited | State::GivenUp => None,
        }
    }
}

impl From<&Config> for Ownership {
    fn from(config: &Config) -> Self {
        Self { mode: config.socket_mode, group: config.socket_group }
    }
}

fn refuse_newcomers(socket: &Arc<OwnedFd>) {
    let _ = net::shutdown(socket, Shutdown::Read);
}
