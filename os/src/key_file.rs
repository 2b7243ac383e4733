//! Finding and reading the files that hold secrets.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fims_wire::legacy;
use zeroize::Zeroizing;

/// The legacy key file to use, given what a flag or `FIMS_LEGACY_KEY_FILE` has named. An empty name
/// means none. With no name it is the original's file, unless there is known to be none.
pub fn find_legacy(named: Option<OsString>) -> Option<PathBuf> {
    match named {
        Some(named) => (!named.is_empty()).then(|| named.into()),
        None => Some(PathBuf::from(legacy::DEFAULT_KEY_FILE)).filter(|path| may_exist(path)),
    }
}

/// A file that cannot be reached, or a link to nowhere, must fail when it is read. Taking it for
/// absent would turn encryption off in silence.
pub fn may_exist(path: &Path) -> bool {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.ancestors().any(|folder| folder.is_symlink() && !folder.exists())
        }
        _ => true,
    }
}

/// Reads a key, a token or a password. It refuses a file that every user can read, or that is over
/// `bytes_max` long.
pub fn read_secret(path: &Path, bytes_max: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    let (contents, is_world_readable) = read_start(path, bytes_max + 1)?;
    if is_world_readable {
        let quoted = shlex::try_quote(path.to_str().unwrap_or("FILE")).map_err(io::Error::other)?;
        return Err(io::Error::other(format!("every user can read it; run: chmod o= {quoted}")));
    }
    if contents.len() > bytes_max {
        let cause = format!("it is over {bytes_max} bytes long");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    Ok(contents)
}

/// Also says whether every user may read the file.
fn read_start(path: &Path, bytes_max: usize) -> io::Result<(Zeroizing<Vec<u8>>, bool)> {
    let file = File::open(path)?;
    // With room to spare it never grows, and so leaves no copy behind.
    let mut contents = Zeroizing::new(Vec::with_capacity(2 * bytes_max));
    (&file).take(bytes_max as u64).read_to_end(&mut contents)?;
    // The mode of a device, such as /dev/null, is not the user's to mend.
    let metadata = file.metadata()?;
    Ok((contents, metadata.is_file() && metadata.permissions().mode() & 0o004 != 0))
}

/// The key in a file of the original's kind.
pub struct LegacyKeyFile {
    /// The key.
    pub key: legacy::Key,
    /// Whether the file calls for [`legacy::SHORT_FILE_WARNING`].
    pub is_short: bool,
    /// Whether every user may read the file.
    pub is_world_readable: bool,
}

impl LegacyKeyFile {
    /// Reads as much of the file as the original does.
    pub fn read(path: &Path) -> io::Result<Self> {
        let (contents, is_world_readable) = read_start(path, legacy::KEY_FILE_BYTES)?;
        let is_short = contents.len() < legacy::KEY_FILE_BYTES;
        Ok(Self { key: legacy::Key::from_file_contents(&contents), is_short, is_world_readable })
    }
}
