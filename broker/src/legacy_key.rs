//! Reading the original's key file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fims_wire::legacy::{KEY_FILE_BYTES, Key, SHORT_FILE_WARNING};
use tracing::{info, warn};
use zeroize::Zeroizing;

use crate::Error;

pub fn load(path: &Path) -> Result<Key, Error> {
    let mut contents = Zeroizing::new(Vec::with_capacity(2 * KEY_FILE_BYTES));
    let read = |file: File| {
        (&file).take(KEY_FILE_BYTES as u64).read_to_end(&mut contents)?;
        file.metadata()
    };
    let metadata = File::open(path)
        .and_then(read)
        .map_err(|cause| Error::LegacyKeyFile { path: path.into(), cause })?;
    let path = path.display();
    info!("subscriptions are encrypted as the original does, with the key in {path}");
    if contents.len() < KEY_FILE_BYTES {
        warn!("the key file {path} {SHORT_FILE_WARNING}");
    }
    if metadata.permissions().mode() & 0o004 != 0 {
        warn!("every user can read the key file {path}");
    }
    Ok(Key::from_file_contents(&contents))
}
