//! Learning that a file was removed or renamed, without waking for anything else.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Readable from when one of its files has changed until it is cleared.
pub struct FileWatch(OwnedFd);

impl FileWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Watches whichever file has this name now.
    pub fn add(&self, path: &Path) -> io::Result<()> {
        // A file that is open is not deleted, and only loses a link. That is an attribute, but on
        // a folder it would also report those of all that is in it.
        let unlinked = if path.is_dir() { WatchFlags::empty() } else { WatchFlags::ATTRIB };
        Ok(inotify::add_watch(&self.0, path, unlinked | WatchFlags::MOVE_SELF).map(drop)?)
    }

    pub fn clear(&self) {
        while rustix::io::read(&self.0, &mut [0; 4096]).is_ok() {}
    }
}

impl AsFd for FileWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
