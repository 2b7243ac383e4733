use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A temporary folder, removed on drop.
pub struct Folder(TempDir);

impl Default for Folder {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Folder {
    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The place for a broker's socket.
    pub fn socket(&self) -> PathBuf {
        self.path().join("fims.socket")
    }

    /// Writes a file that only its owner can read, as a key file should be.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        path
    }

    /// The file `key`, which has the same sealing key in every folder.
    pub fn key_file(&self) -> PathBuf {
        self.file_once("key", &[b'7'; 64])
    }

    /// The same, for the original's encryption.
    pub fn legacy_key_file(&self) -> PathBuf {
        self.file_once("legacy-key", &[b'k'; 31])
    }

    /// Another process may be reading it.
    fn file_once(&self, name: &str, contents: &[u8]) -> PathBuf {
        let path = self.path().join(name);
        if path.exists() { path } else { self.file(name, contents) }
    }
}
