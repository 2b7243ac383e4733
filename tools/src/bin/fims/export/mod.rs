//! `fims export`.

mod csv;
mod mcap;

use std::path::PathBuf;

use anyhow::Context;

use crate::BusFlags;
use crate::destination::Destination;
use crate::fields::{FieldFlags, Picker};
use crate::selection::Selection;
use crate::source::{Source, Wishes};

#[derive(clap::Args)]
pub struct Export {
    /// The file to write, which ends in .csv or .mcap; only its owner can read it
    #[arg(value_parser = file)]
    file: (PathBuf, Format),
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    fields: FieldFlags,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Clone, Copy)]
enum Format {
    Csv,
    Mcap,
}

impl Export {
    pub fn run(&self, bus: &BusFlags) -> anyhow::Result<()> {
        let (path, format) = &self.file;
        self.destination.check(path, &self.selection)?;
        let source = Source::open(&self.selection, bus, "export", Wishes::default())?;
        let (file, mut picker) = (self.destination.create(path)?, Picker::new(&self.fields));
        let outcome = self.destination.fill(source, "exported", |source, spinner| {
            match format {
                Format::Csv => csv::export(source, &mut picker, &file, path, spinner),
                Format::Mcap => mcap::export(source, &mut picker, &file, spinner),
            }
            .with_context(|| format!("{} is not complete", path.display()))
        });
        picker.note_absent();
        outcome
    }
}

fn file(text: &str) -> Result<(PathBuf, Format), &'static str> {
    match text.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
        Some("csv") => Ok((text.into(), Format::Csv)),
        Some("mcap") => Ok((text.into(), Format::Mcap)),
        _ => Err("the file to write comes first, and ends in .csv or .mcap; -r names a recording"),
    }
}
