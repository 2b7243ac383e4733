//! `fims listen`.

mod changes;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::Duration;

use anyhow::Result;
use fims_client::Frame;
use fims_tools::describe;

use self::changes::{LastBodies, differences};
use crate::fields::{Field, FieldFlags, Picker, WHOLE, one_line, to_object};
use crate::recording::json_lines;
use crate::selection::Selection;
use crate::source::{LastValues, Sink, Source, Wishes};
use crate::spreadsheet::{Sheet, body_cell, json_cell};
use crate::time::{Now, shown};
use crate::{BusFlags, Output};

#[derive(clap::Args)]
pub struct Listen {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    fields: FieldFlags,
    /// Print only what differs from the URI's last message with that method
    #[arg(long)]
    changes: bool,
    /// Begin with the last values that the broker keeps
    #[arg(long, conflicts_with = "recording")]
    last: bool,
    /// Be a responder in this queue group, of whose members only one gets each message
    #[arg(long, value_name = "NAME", conflicts_with = "recording")]
    group: Option<String>,
    /// Do not count as a responder, which is the default without --group
    #[arg(long, conflicts_with = "group")]
    passive: bool,
    /// Print CSV for a spreadsheet, with a column for each --field or else one for the body
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    output: Output,
}

struct Printer<'a> {
    listen: &'a Listen,
    picker: Picker<'a>,
    last_bodies: LastBodies,
    output: Format,
}

enum Format {
    Lines(BufWriter<StdoutLock<'static>>),
    Csv(Box<Sheet<StdoutLock<'static>>>),
}

impl Listen {
    pub fn run(&self, bus: &BusFlags) -> Result<()> {
        let last_values = if self.last { LastValues::Required } else { LastValues::Unwanted };
        let group = self.group.as_deref();
        let wishes = Wishes { group, last_values, skips_expired: true, ..Wishes::default() };
        let mut source = Source::open(&self.selection, bus, "listen", wishes)?;
        let output = if self.csv {
            let (mut sheet, names) = (Sheet::new(io::stdout().lock()), &self.fields.names);
            sheet.write_heads(
                names.iter().map(String::as_str).chain(names.is_empty().then_some(WHOLE)),
            )?;
            Format::Csv(sheet.into())
        } else {
            Format::Lines(crate::lines_output())
        };
        let (picker, last_bodies) = (Picker::new(&self.fields), LastBodies::new());
        let mut printer = Printer { listen: self, picker, last_bodies, output };
        source.follow(&mut printer)?;
        printer.picker.note_absent();
        source.check_gaps()
    }
}

impl Printer<'_> {
    /// With no fields it prints the body.
    fn print(
        &mut self,
        now: Now,
        frame: &Frame<'_>,
        age: Option<Duration>,
        fields: &[Field<'_>],
    ) -> io::Result<()> {
        let (listen, names) = (self.listen, self.picker.names());
        match &mut self.output {
            Format::Csv(sheet) => {
                let cell =
                    |name| fields.iter().find(|(path, _)| path == name).map(|it| json_cell(it.1));
                let cells = match (names, fields) {
                    ([], []) => vec![body_cell(frame.body)],
                    ([], _) => vec![json_cell(&to_object(fields))],
                    _ => names.iter().map(|name| cell(name).unwrap_or_default()).collect(),
                };
                sheet.write_row(now, frame, cells)
            }
            Format::Lines(output) if listen.output.json => match fields {
                [] => json_lines::write_message(output, now.time, frame, age),
                _ => json_lines::write_fields(output, now.time, frame, age, &to_object(fields)),
            },
            Format::Lines(output) => {
                let time = shown(now.time, listen.selection.recording.is_some());
                if fields.is_empty() {
                    return writeln!(output, "{time} {}", describe(frame, age));
                }
                write!(output, "{time} {}:", describe(&Frame { body: b"", ..*frame }, age))?;
                for (path, value) in fields {
                    write!(output, " {}={}", path.escape_debug(), one_line(value))?;
                }
                writeln!(output)
            }
        }
    }
}

impl Sink for Printer<'_> {
    fn message(&mut self, now: Now, frame: &Frame<'_>, age: Option<Duration>) -> Result<bool> {
        let (has_names, changes) = (!self.picker.names().is_empty(), self.listen.changes);
        let mut fields =
            if has_names || changes { self.picker.pick(frame.body) } else { Vec::new() };
        if has_names && fields.is_empty() {
            return Ok(false);
        }
        let is_whole = fields.iter().all(|(path, _)| path == WHOLE) && !has_names;
        if changes && let Some(before) = self.last_bodies.replace(frame) {
            let changed = differences(&self.picker.pick(&before), &fields);
            if before == frame.body || changed.is_empty() && !fields.is_empty() {
                return Ok(false);
            }
            // A row of a spreadsheet keeps all its columns, for plotting.
            if !(has_names && self.listen.csv) {
                fields = changed;
            }
        }
        self.print(now, frame, age, if is_whole { &[] } else { &fields })?;
        Ok(true)
    }

    fn tick(&mut self, _: Now) -> Result<()> {
        Ok(match &mut self.output {
            Format::Lines(output) => output.flush(),
            Format::Csv(sheet) => sheet.flush(),
        }?)
    }
}
