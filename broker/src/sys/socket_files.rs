//! The files by which a listener is found, and how they are made again.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::net::SocketType;
use tracing::warn;

use super::during::During;
use super::lock::Lock;
use super::owned_path::{OwnedPath, folder_of};
use super::socket::{Ownership, is_served, listen_at};

/// The fields drop in order, so the lock is released last.
pub struct SocketFiles {
    pub socket: OwnedPath,
    /// A private socket has none.
    pub lock: Option<Lock>,
    kind: SocketType,
    ownership: Ownership,
    /// The folder may be all that keeps others from the socket.
    folder_ownership: Option<Ownership>,
}

/// What came of putting the files back.
pub enum Restored {
    SameSocket,
    /// A file cannot be given back to the socket that it had.
    NewSocket(OwnedFd),
    TakenByAnother,
}

impl SocketFiles {
    pub fn new(
        socket: OwnedPath,
        lock: Option<Lock>,
        kind: SocketType,
        ownership: Ownership,
    ) -> Self {
        let folder_ownership =
            fs::metadata(folder_of(&socket.path)).as_ref().map(Ownership::of).ok();
        Self { socket, lock, kind, ownership, folder_ownership }
    }

    pub fn set_ours(&self, is_ours: bool) {
        self.each().for_each(|file| file.set_ours(is_ours));
    }

    pub fn are_in_place(&self) -> bool {
        self.each().all(OwnedPath::is_in_place)
    }

    /// Those whose removal or renaming takes the files out of place.
    pub fn paths(&self) -> Vec<PathBuf> {
        let paths = self.each().map(|file| &*file.path).chain([folder_of(&self.socket.path)]);
        paths.map(Path::to_owned).collect()
    }

    /// Makes again what is missing.
    pub fn restore(&mut self) -> io::Result<Restored> {
        let path = &self.socket.path.clone();
        if !self.socket.is_in_place() && is_served(path)? {
            return Ok(Restored::TakenByAnother);
        }
        let folder = folder_of(path);
        if let Some(ownership) = self.folder_ownership.filter(|_| !folder.exists()) {
            fs::DirBuilder::new().mode(0o700).create(folder).during("making its folder")?;
            ownership.give_to(folder)?;
        }
        if let Some(lock) = self.lock.as_mut().filter(|lock| !lock.path.is_in_place()) {
            *lock = Lock::try_take(path)?.ok_or(io::Error::other("another broker has its lock"))?;
            report_restored(&lock.path);
        }
        if self.socket.is_in_place() {
            return Ok(Restored::SameSocket);
        }
        let Some((socket, file)) = listen_at(path, self.kind, self.ownership)? else {
            return Ok(Restored::TakenByAnother);
        };
        self.socket = file;
        report_restored(&self.socket);
        Ok(Restored::NewSocket(socket))
    }

    fn each(&self) -> impl Iterator<Item = &OwnedPath> {
        std::iter::once(&self.socket).chain(self.lock.iter().map(|lock| &lock.path))
    }
}

fn report_restored(file: &OwnedPath) {
    warn!("{} was removed, and has been put back", file.path.display());
}
