//! CSV in which a spreadsheet takes numbers for numbers, and text for nothing but text.

use std::io::{self, Write};
use std::time::Duration;

use fims_client::Frame;
use fims_tools::describe_body;

use crate::fields::{WHOLE, as_json, one_line};
use crate::time::{Now, local};

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Every row begins with these.
pub const LEADING: [&str; 5] = ["time", "seconds", "method", "uri", "sender"];

pub struct Sheet<W: Write> {
    writer: csv::Writer<W>,
    first_row_at: Option<Duration>,
}

impl<W: Write> Sheet<W> {
    pub fn new(output: W) -> Self {
        let mut builder = csv::WriterBuilder::new();
        let writer = builder.flexible(true).buffer_capacity(libc::PIPE_BUF).from_writer(output);
        Self { writer, first_row_at: None }
    }

    pub fn write_heads<'a>(&mut self, paths: impl IntoIterator<Item = &'a str>) -> io::Result<()> {
        let head = |path| if path == WHOLE { "body".into() } else { text(path) };
        self.write(LEADING.map(String::from).into_iter().chain(paths.into_iter().map(head)))
    }

    pub fn write_row(&mut self, now: Now, frame: &Frame<'_>, cells: Vec<String>) -> io::Result<()> {
        let time = local(now.time).strftime("%Y-%m-%dT%H:%M:%S.%6f%:z").to_string();
        let seconds = now.elapsed - *self.first_row_at.get_or_insert(now.elapsed);
        let names = [frame.method, frame.uri, frame.process_name];
        let names = names.map(|name| text(&name.escape_ascii().to_string()));
        let times = [time, format!("{:.6}", seconds.as_secs_f64())];
        self.write(times.into_iter().chain(names).chain(cells))
    }

    pub fn write(&mut self, cells: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
        // The plain conversion would hide a broken pipe.
        self.writer.write_record(cells).map_err(|error| match error.kind() {
            csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
            _ => error.into(),
        })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

pub fn json_cell(json: &str) -> String {
    match json.as_bytes().first() {
        Some(b'"') => text(&serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())),
        Some(b'{' | b'[') => text(&one_line(json)),
        _ if json == "null" => String::new(),
        _ => json.into(),
    }
}

pub fn body_cell(body: &[u8]) -> String {
    as_json(body).map_or_else(|| text(&describe_body(body)), json_cell)
}

/// An apostrophe goes before what could pass for a formula, a number, a date or a truth value.
fn text(text: &str) -> String {
    let start = text.chars().take(6).collect::<String>().to_lowercase();
    let is_date = MONTHS.iter().any(|month| start.starts_with(month))
        && text.contains(|it: char| it.is_ascii_digit());
    let is_plain = text.chars().next().is_none_or(|it| it.is_alphabetic() || "/_{[".contains(it))
        && !is_date
        && !matches!(start.trim_end(), "true" | "false");
    let mut cell = String::from(if is_plain { "" } else { "'" });
    let mut may_begin_cell = false;
    for character in text.chars() {
        // Where lists are separated by semicolons, a spreadsheet splits there even within quotes.
        if may_begin_cell && "=+-@".contains(character) {
            cell.push('\'');
        }
        may_begin_cell = character == ';' || may_begin_cell && " \"".contains(character);
        if character.is_control() {
            cell.extend(character.escape_default())
        } else {
            cell.push(character)
        }
    }
    cell
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_stay_numbers_and_text_stays_text() {
        for (json, cell) in [
            ("-5.10", "-5.10"),
            ("true", "true"),
            ("null", ""),
            (r#""grün""#, "grün"),
            (r#""""#, ""),
            (r#""=1+1""#, "'=1+1"),
            (r#"" @SUM(A1)""#, "' @SUM(A1)"),
            (r#""\t-2""#, r"'\t-2"),
            (r#""007""#, "'007"),
            (r#""TRUE""#, "'TRUE"),
            (r#""Mar 5""#, "'Mar 5"),
            (r#""margin""#, "margin"),
            (r#""a;=1\n\u001b""#, r"a;'=1\n\u{1b}"),
            ("[1,\n2]", "[1,2]"),
        ] {
            assert_eq!(super::json_cell(json), cell);
        }
    }
}
