//! The small files that operators write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const BYTES_MAX: usize = 1 << 20;

/// Without any byte-order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= BYTES_MAX, "it is larger than 1 MiB");
    let text = str::from_utf8(&bytes).ok().context("the text is not UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Without the white space round it. No error quotes it.
pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!text.trim().is_empty(), "{} is empty", path.display());
    Ok(text.trim().to_owned())
}
