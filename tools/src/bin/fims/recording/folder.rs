//! The files in a black box's folder. Their names sort by age, however the clock has been set.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

/// As in `00000042-20240515T094110Z.fims`.
pub fn name(number: u64, begun: SystemTime) -> String {
    let begun = Timestamp::try_from(begun).unwrap_or_default();
    format!("{number:08}-{}.fims", begun.strftime("%Y%m%dT%H%M%SZ"))
}

/// Only a file with just such a name has one.
pub fn number(path: &Path) -> Option<u64> {
    let (number, begun) = path.file_name()?.to_str()?.strip_suffix("Z.fims")?.split_once('-')?;
    number.parse().ok().filter(|_| begun.len() == "20240515T094110".len())
}

/// The files of a black box or, if there is none, those in format 1.
pub fn recordings(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let files = with_extension(folder, "fims")?;
    if files.is_empty() { with_extension(folder, "jsonl") } else { Ok(files) }
}

/// In order, and without hidden ones.
pub fn with_extension(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && entry.path().extension().is_some_and(|it| it == extension) {
            files.push(entry.path());
        }
    }
    files.sort_by_cached_key(|file| (number(file), file.clone()));
    Ok(files)
}
