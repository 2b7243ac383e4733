//! Reading the key file that the options name.

use std::io;
use std::path::Path;

use fims_os::key_file::{KeyFile, LegacyKeyFile};
use fims_wire::{legacy, seal};

use crate::logic::Scheme;
use crate::{Error, Options};

const FILE_BYTES_MAX: usize = 4096;

pub fn load_scheme(options: &Options) -> Result<Scheme, Error> {
    let failed =
        |path: &Path, cause: io::Error| Error::KeyFile { path: path.into(), cause: cause.into() };
    match (&options.key_file, &options.legacy_key_file) {
        (None, None) => Ok(Scheme::Plain),
        (Some(path), None) => sealed(path).map_err(|cause| failed(path, cause)),
        (None, Some(path)) => legacy(path).map_err(|cause| failed(path, cause)),
        (Some(key_file), Some(legacy_key_file)) => Err(Error::BothKeys {
            key_file: key_file.clone(),
            legacy_key_file: legacy_key_file.clone(),
        }),
    }
}

fn sealed(path: &Path) -> io::Result<Scheme> {
    let KeyFile { contents, is_world_readable } = KeyFile::read(path, FILE_BYTES_MAX + 1)?;
    if contents.len() > FILE_BYTES_MAX {
        let cause = format!("it is over {FILE_BYTES_MAX} bytes long, far more than two keys");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    let keys = seal::Keys::parse(&contents)
        .map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
    if is_world_readable {
        log::warn!("every user can read the key file {0}; run: chmod o= {0}", path.display());
    }
    Ok(Scheme::Sealed(keys))
}

/// That others can read it is left for the broker to say: site scripts expect silent tools.
fn legacy(path: &Path) -> io::Result<Scheme> {
    let file = LegacyKeyFile::read(path)?;
    if file.is_short {
        log::warn!("the key file {} {}", path.display(), legacy::SHORT_FILE_WARNING);
    }
    Ok(Scheme::Legacy(file.key))
}
