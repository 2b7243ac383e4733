//! Loading the original's key file, and what the log says of it.

use std::path::Path;

use fims_os::key_file::LegacyKeyFile;
use fims_wire::legacy::{Key, SHORT_FILE_WARNING};
use tracing::{info, warn};

use crate::Error;

pub fn load(path: &Path) -> Result<Key, Error> {
    let file = LegacyKeyFile::read(path)
        .map_err(|cause| Error::LegacyKeyFile { path: path.into(), cause })?;
    let path = path.display();
    info!("subscriptions are encrypted as the original does, with the key in {path}");
    if file.is_short {
        warn!("the key file {path} {SHORT_FILE_WARNING}");
    }
    if file.is_world_readable {
        warn!("every user can read the key file {path}");
    }
    Ok(file.key)
}
