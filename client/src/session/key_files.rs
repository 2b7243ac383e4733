//! Reading the key file that the options name.

use std::io;
use std::path::Path;

use fims_os::key_file::{LegacyKeyFile, read_secret};
use fims_wire::{legacy, seal};

use crate::cipher::Scheme;
use crate::{Error, Options};

const FILE_BYTES_MAX: usize = 4096;

impl Options {
    /// Reads the key file, if any, as connecting does.
    pub fn scheme(&self) -> Result<Scheme, Error> {
        let failed = |path: &Path, cause: io::Error| Error::KeyFile {
            path: path.into(),
            cause: cause.into(),
        };
        match (&self.key_file, &self.legacy_key_file) {
            (None, None) => Ok(Scheme::Plain),
            (Some(path), None) => sealed(path).map_err(|cause| failed(path, cause)),
            (None, Some(path)) => legacy(path).map_err(|cause| failed(path, cause)),
            (Some(key_file), Some(legacy_key_file)) => Err(Error::BothKeys {
                key_file: key_file.clone(),
                legacy_key_file: legacy_key_file.clone(),
            }),
        }
    }
}

fn sealed(path: &Path) -> io::Result<Scheme> {
    let keys = seal::Keys::parse(&read_secret(path, FILE_BYTES_MAX)?);
    keys.map(Scheme::Sealed).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

/// That others can read it is left for the broker to say: site scripts expect silent tools.
fn legacy(path: &Path) -> io::Result<Scheme> {
    let file = LegacyKeyFile::read(path)?;
    if file.is_short {
        log::warn!("the key file {} {}", path.display(), legacy::SHORT_FILE_WARNING);
    }
    Ok(Scheme::Legacy(file.key))
}
