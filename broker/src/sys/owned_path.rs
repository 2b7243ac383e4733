//! Files that go with the broker that owns them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use fims_broker_logic::record::FileIdentity;

/// A file that is removed on drop, unless another has taken its name or it is another broker's.
pub struct OwnedPath {
    pub path: PathBuf,
    pub identity: FileIdentity,
    is_ours: AtomicBool,
}

impl OwnedPath {
    pub fn new(path: &Path, metadata: &fs::Metadata) -> Self {
        let owned = Self::lent(path, identity_of(metadata));
        owned.set_ours(true);
        owned
    }

    /// One that is still a predecessor's.
    pub fn lent(path: &Path, identity: FileIdentity) -> Self {
        Self { path: path.to_owned(), identity, is_ours: AtomicBool::new(false) }
    }

    pub fn is_ours(&self) -> bool {
        self.is_ours.load(Ordering::Acquire)
    }

    pub fn set_ours(&self, is_ours: bool) {
        self.is_ours.store(is_ours, Ordering::Release);
    }

    /// The kernel reports a removal a moment before the name stops leading to the file.
    pub fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path)
            .is_ok_and(|now| identity_of(&now) == self.identity && now.nlink() > 0)
    }
}

impl Drop for OwnedPath {
    fn drop(&mut self) {
        if self.is_ours() && self.is_in_place() {
            // A file that stays is replaced by the next broker.
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

pub fn identity_of(metadata: &fs::Metadata) -> FileIdentity {
    (metadata.dev(), metadata.ino())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The path with something added to its file's name.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_removed_file_that_its_name_still_leads_to_is_not_in_place() {
        let folder = tempfile::tempdir().unwrap();
        let open = fs::File::open(&folder).unwrap();
        let path = PathBuf::from(format!("/proc/self/fd/{}/.", open.as_raw_fd()));
        let owned = OwnedPath::lent(&path, identity_of(&open.metadata().unwrap()));
        assert!(owned.is_in_place());
        drop(folder);
        assert!(path.exists() && !owned.is_in_place());
    }
}
