//! `fims record`.

mod black_box;
mod file;
mod store;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;

use self::store::{Limits, Store};
use crate::BusFlags;
use crate::destination::Destination;
use crate::recording::blocks::BLOCK_BYTES_MAX;
use crate::selection::Selection;
use crate::source::{Source, Wishes};

#[derive(clap::Args)]
pub struct Record {
    /// A file, a dash for standard output, or a folder for a black box; only its owner can read it
    path: PathBuf,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    destination: Destination,
    /// Remove the black box's oldest files to keep within this size [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = total_size)]
    keep: Option<u64>,
    /// Begin a new file at this size, or at an eighth of --keep if that is less [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    rotate_size: Option<ByteSize>,
    /// Begin a new file after this long [default: 1h]
    #[arg(long, value_name = "TIME")]
    rotate_time: Option<humantime::Duration>,
}

impl Record {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let Self { path, selection, destination, keep, rotate_size, rotate_time } = self;
        destination.check(path, selection)?;
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if !is_folder && keep.is_none() && rotate_size.is_none() && rotate_time.is_none() {
            let source = Source::open(selection, bus, "record", Wishes::default())?;
            let file = destination.create(path)?;
            return destination.fill(source, "recorded", |source, spinner| {
                file::record(source, file, path, spinner)
            });
        }
        ensure!(path.as_os_str() != "-", "a black box needs a folder");
        let limits = Limits {
            total_bytes: keep.unwrap_or(1 << 30),
            file_bytes: rotate_size.map_or(64 << 20, |size| size.0),
            file_time: rotate_time.map_or(Duration::from_secs(3600), Into::into),
        };
        let store = Store::open(path, limits)
            .with_context(|| format!("cannot keep a black box in {}", path.display()))?;
        let wishes = Wishes { awaits_broker: true, ..Wishes::default() };
        let source = Source::open(selection, bus, "record", wishes)?;
        destination
            .fill(source, "recorded", |source, spinner| black_box::record(source, store, spinner))
    }
}

fn total_size(text: &str) -> Result<u64, String> {
    match text.parse()? {
        ByteSize(bytes) if bytes >= BLOCK_BYTES_MAX as u64 => Ok(bytes),
        _ => Err(format!("it must be at least {}", ByteSize(BLOCK_BYTES_MAX as u64))),
    }
}
