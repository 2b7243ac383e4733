//! A row for each message and a column for each field. The columns are known only at the end, so
//! the rows wait in a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use fims_client::Frame;
use indicatif::ProgressBar;

use crate::fields::{Picker, WHOLE};
use crate::source::{Sink, Source};
use crate::spreadsheet::{LEADING, Sheet, body_cell, json_cell};
use crate::time::Now;

/// What spreadsheets can open.
const COLUMNS_MAX: usize = 16_384 - LEADING.len();
const HEAD_BYTES_MAX: usize = 1024;

struct Rows<'a, 'b> {
    picker: &'a mut Picker<'b>,
    columns: HashMap<String, usize>,
    sheet: Sheet<&'a File>,
    progress: ProgressBar,
}

pub fn export(
    source: &mut Source<'_>,
    picker: &mut Picker<'_>,
    file: &File,
    path: &Path,
    progress: ProgressBar,
) -> Result<()> {
    // Beside the output, since /tmp may be in memory.
    let waiting = tempfile::tempfile_in(std::path::absolute(path)?.with_file_name(""))?;
    let (names, columns) = (picker.names(), HashMap::new());
    let mut rows = Rows { picker, columns, sheet: Sheet::new(&waiting), progress };
    names.iter().try_for_each(|name| rows.column(name.clone()).map(drop))?;
    // What came before a failure is still written.
    let outcome = source.follow(&mut rows);
    rows.sheet.flush()?;
    let mut heads: Vec<_> = rows.columns.iter().collect();
    heads.sort_unstable_by_key(|&(_, column)| column);
    let mut sheet = Sheet::new(file);
    sheet.write_heads(heads.iter().map(|(path, _)| path.as_str()))?;
    (&waiting).rewind()?;
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&waiting);
    for row in reader.byte_records() {
        let blanks = std::iter::repeat(&b""[..]);
        sheet.write(row?.iter().chain(blanks).take(LEADING.len() + heads.len()))?;
    }
    sheet.flush()?;
    outcome.map(drop)
}

impl Rows<'_, '_> {
    fn column(&mut self, path: String) -> Result<usize> {
        let next = self.columns.len();
        ensure!(
            self.columns.contains_key(&path) || next < COLUMNS_MAX && path.len() <= HEAD_BYTES_MAX,
            "the fields are too many or too long for a spreadsheet; select fewer URIs, or use --field"
        );
        Ok(*self.columns.entry(path).or_insert(next))
    }
}

impl Sink for Rows<'_, '_> {
    fn message(&mut self, now: Now, frame: &Frame<'_>, _: Option<Duration>) -> Result<bool> {
        let fields = self.picker.pick(frame.body).into_iter();
        let mut found: Vec<_> = fields.map(|(path, json)| (path, json_cell(json))).collect();
        if found.is_empty() && !self.picker.names().is_empty() {
            return Ok(false);
        }
        if found.is_empty() && !frame.body.is_empty() {
            found.push((WHOLE.into(), body_cell(frame.body)));
        }
        let mut cells = Vec::new();
        for (path, cell) in found {
            let column = self.column(path)?;
            cells.resize(cells.len().max(column + 1), String::new());
            cells[column] = cell;
        }
        self.sheet.write_row(now, frame, cells)?;
        self.progress.inc(1);
        Ok(true)
    }
}
