//! The bridge's file, and those that it names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const BYTES_MAX: usize = 1 << 20;

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= BYTES_MAX, "it is larger than 1 MiB");
    Ok(text(&bytes)?.to_owned())
}

/// Refuses a file that every user can read. No error quotes it.
pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    let read =
        || anyhow::Ok(text(&fims_os::key_file::read_secret(path, BYTES_MAX)?)?.trim().to_owned());
    let secret = read().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!secret.is_empty(), "{} is empty", path.display());
    Ok(secret)
}

fn text(bytes: &[u8]) -> anyhow::Result<&str> {
    Ok(str::from_utf8(bytes).ok().context("the text is not UTF-8")?.trim_start_matches('\u{feff}'))
}
