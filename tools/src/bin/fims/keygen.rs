//! `fims keygen`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;
use fims_tools::print;
use fims_wire::seal::Keys;
use zeroize::Zeroizing;

use crate::{Output, print_json};

#[derive(clap::Args)]
pub struct Keygen {
    /// A new file, which only its owner can read; a dash prints the key instead
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Keygen {
    pub fn run(&self) -> anyhow::Result<()> {
        let (mut key, mut line) = (Zeroizing::new([0; 32]), Zeroizing::new([b'\n'; 65]));
        getrandom::fill(&mut *key).context("cannot draw random bytes")?;
        base16ct::lower::encode(&*key, &mut line[..64]).expect("64 digits fit");
        let hex = str::from_utf8(&line[..64])?;
        let id: String = Keys::parse(hex.as_bytes())?.ids().map(|id| id.to_string()).collect();
        let path = self.file.display().to_string();
        if path != "-" {
            let file = File::options().write(true).create_new(true).mode(0o600).open(&self.file);
            file.and_then(|mut file| file.write_all(&*line).and_then(|()| file.sync_all()))
                .with_context(|| format!("cannot create {path}"))?;
        }
        let report = format!("The key {id} is in {path}. FIMS_KEY_FILE turns sealing on.\n");
        match (path == "-", self.output.json) {
            (true, true) => print_json(&serde_json::json!({ "id": id, "key": hex })),
            (true, false) => Ok(print(&*line)?),
            (false, true) => print_json(&serde_json::json!({ "id": id, "file": path })),
            (false, false) => Ok(print(report.as_bytes())?),
        }
    }
}
