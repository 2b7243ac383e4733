//! Reading the key file that the options name.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fims_wire::{legacy, seal};
use zeroize::Zeroizing;

use crate::logic::Scheme;
use crate::{Error, Options};

const FILE_BYTES_MAX: usize = 4096;

pub fn load(options: &Options) -> Result<Scheme, Error> {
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
    let file = File::open(path)?;
    let contents = start_of(&file, FILE_BYTES_MAX + 1)?;
    if contents.len() > FILE_BYTES_MAX {
        let cause = format!("it is over {FILE_BYTES_MAX} bytes long, far more than two keys");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    let keys = seal::Keys::parse(&contents)
        .map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
    if file.metadata()?.permissions().mode() & 0o004 != 0 {
        log::warn!("every user can read the key file {0}; run: chmod o= {0}", path.display());
    }
    Ok(Scheme::Sealed(keys))
}

/// That others can read it is left for the broker to say: site scripts expect silent tools.
fn legacy(path: &Path) -> io::Result<Scheme> {
    let contents = start_of(&File::open(path)?, legacy::KEY_FILE_BYTES)?;
    if contents.len() < legacy::KEY_FILE_BYTES {
        log::warn!("the key file {} {}", path.display(), legacy::SHORT_FILE_WARNING);
    }
    Ok(Scheme::Legacy(legacy::Key::from_file_contents(&contents)))
}

fn start_of(file: &File, bytes: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    // With room to spare it never grows, and so leaves no copy behind.
    let mut contents = Zeroizing::new(Vec::with_capacity(2 * bytes));
    file.take(bytes as u64).read_to_end(&mut contents)?;
    Ok(contents)
}
