//! Reading a file of text, a line at a time and in constant memory. Each line shows by itself
//! whether it is JSON or what `fims_listen` prints, so files of both kinds can be joined.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, ensure};
use fims_os::text::name_invisible;

use super::found::Found;
use super::listen_text::ListenText;
use super::{Item, json_lines};

/// The largest body, with every byte escaped.
const LINE_BYTES_MAX: usize = 8 << 20;

pub struct LineReader {
    input: BufReader<File>,
    is_pipe: bool,
    separator: u8,
    line: Vec<u8>,
    line_number: u64,
    pub bytes_read: u64,
    text: ListenText,
    found: Found,
}

impl LineReader {
    pub fn new(mut input: BufReader<File>, is_pipe: bool) -> anyhow::Result<Self> {
        let start = input.fill_buf()?;
        ensure!(
            !matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
            "it is UTF-16; convert it with: iconv -f UTF-16 -t UTF-8"
        );
        ensure!(
            !start.starts_with(b"\x1f\x8b"),
            "it is compressed; use: zcat FILE | fims replay -"
        );
        ensure!(
            !start.starts_with(b"\x28\xb5\x2f\xfd"),
            "it is compressed; use: zstdcat FILE | fims replay -"
        );
        ensure!(!start.starts_with(b"\x89MCAP"), "it is MCAP, which fims writes and does not read");
        let has_only_returns =
            !start.contains(&b'\n') && start.split(|&byte| byte == b'\r').nth(2).is_some();
        let separator = if has_only_returns { b'\r' } else { b'\n' };
        let (line, text, found) = Default::default();
        Ok(Self { input, is_pipe, separator, line, line_number: 0, bytes_read: 0, text, found })
    }

    /// With the number of the line on which it begins.
    pub fn next(&mut self) -> anyhow::Result<Option<(u64, Item)>> {
        loop {
            // A live `fims_listen` writes whole messages, and its next may be long in coming.
            let is_live =
                self.is_pipe && self.input.buffer().is_empty() && self.text.is_between_messages();
            if let Some(item) = self.found.pop(is_live) {
                return Ok(Some(item));
            }
            self.line.clear();
            let mut limited = (&mut self.input).take(LINE_BYTES_MAX as u64);
            if limited.read_until(self.separator, &mut self.line)? == 0 {
                self.text.end(&mut self.found);
                self.found.note_end();
                return Ok(self.found.pop(false));
            }
            self.found.note_read(self.line.len());
            self.bytes_read += self.line.len() as u64;
            self.line_number += 1;
            let is_whole = self.line.pop_if(|last| *last == self.separator).is_some();
            if !is_whole && self.line.len() == LINE_BYTES_MAX {
                self.input.skip_until(self.separator)?;
                self.text = ListenText::default();
                self.found
                    .push(self.line_number, Item::Damage("it is longer than any message".into()));
            } else {
                self.take_line(is_whole)?;
            }
        }
    }

    fn take_line(&mut self, is_whole: bool) -> anyhow::Result<()> {
        let (mut line, number) = (&self.line[..], self.line_number);
        if self.text.is_between_messages() {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            let object = line.trim_ascii().strip_prefix(b"{").map(<[u8]>::trim_ascii);
            if matches!(object, Some([] | [b'"', ..])) {
                let item =
                    json_lines::read(line, is_whole).with_context(|| format!("line {number}"))?;
                item.into_iter().for_each(|item| self.found.push(number, item));
                return Ok(());
            }
        }
        self.text.take(line, number, &mut self.found);
        Ok(())
    }
}

/// Adds what may be the cause, and cannot be seen.
pub fn with_invisible(why: &str, text: &[u8]) -> String {
    match invisible_in(text) {
        Some(character) => format!("{why}; it has {character}"),
        None => why.into(),
    }
}

pub fn invisible_in(text: &[u8]) -> Option<String> {
    name_invisible(&String::from_utf8_lossy(text))
}
