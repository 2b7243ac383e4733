use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use fims_wire::MESSAGE_BYTES_MAX;

/// The whole of a file, or else of standard input.
pub fn read_body(path: Option<&Path>) -> anyhow::Result<Vec<u8>> {
    let (mut body, limit) = (Vec::new(), MESSAGE_BYTES_MAX as u64 + 1);
    let name = path.unwrap_or(Path::new("standard input")).display();
    let read = match path {
        Some(path) => File::open(path).and_then(|file| file.take(limit).read_to_end(&mut body)),
        None => io::stdin().take(limit).read_to_end(&mut body),
    };
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        body.len() <= MESSAGE_BYTES_MAX,
        "{name} is larger than any message, at over {MESSAGE_BYTES_MAX} bytes"
    );
    Ok(body)
}
