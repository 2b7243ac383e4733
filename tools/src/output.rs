use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use fims_client::Frame;

/// Writes to standard output at once. A pipe or a file gets the exact bytes; a terminal gets
/// control characters escaped, so that a message cannot take it over.
pub fn print(text: &[u8]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    if output.is_terminal() {
        output.write_all(for_terminal(text).as_bytes())?;
    } else {
        output.write_all(text)?;
    }
    output.flush()
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(for_terminal(format!("{line}\n").as_bytes()).as_bytes());
}

/// A message on one line that is safe anywhere. A body that is not text is given in hex. Only a
/// last value has an age.
pub fn describe(frame: &Frame<'_>, age: Option<Duration>) -> String {
    let mut line = format!("{} {}", frame.method.escape_ascii(), frame.uri.escape_ascii());
    for (label, field) in
        [("from", frame.process_name), ("as", frame.username), ("replyto", frame.replyto)]
    {
        if !field.is_empty() {
            line += &format!(" {label} {}", field.escape_ascii());
        }
    }
    if let Some(age) = age {
        let rounded = if age.as_secs() > 0 { Duration::from_secs(age.as_secs()) } else { age };
        line += &format!(" (last value, {} old)", humantime::format_duration(rounded));
    }
    if frame.body.is_empty() { line } else { format!("{line}: {}", describe_body(frame.body)) }
}

/// The same for a body alone.
pub fn describe_body(body: &[u8]) -> String {
    let is_text = |text: &&str| {
        text.chars().all(|character| !character.is_control() || "\t\r\n".contains(character))
    };
    match str::from_utf8(body).ok().filter(is_text) {
        Some(text) => text.replace('\r', r"\r").replace('\n', r"\n"),
        None => format!("({} bytes) {}", body.len(), base16ct::lower::encode_string(body)),
    }
}

fn for_terminal(text: &[u8]) -> String {
    let mut shown = String::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().replace("\r\n", "\n").chars() {
            if character.is_control() && !matches!(character, '\n' | '\t') {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_text_and_nothing_else() {
        let hostile = b"\x1b[2J\xc2\x9b\xff\rgr\xc3\xbcn\t{\r\n}";
        assert_eq!(super::for_terminal(hostile), "\\u{1b}[2J\\u{9b}\\xff\\rgr\u{fc}n\t{\n}");
    }
}
