//! The text that `fims_listen` prints, as it is found on sites' disks.
//!
//! Bodies are printed as they are, so one may hold lines that look like a message. Whatever could
//! be read in two ways is reported, and not sent.

use fims_wire::MESSAGE_BYTES_MAX;

use super::found::Found;
use super::lines::{invisible_in, with_invisible};
use super::{Item, Recorded, Time};

/// What follows `Body:` before the body begins.
const BODY_PADDING: usize = 9;

const LABELS: [&str; 5] = ["Uri:", "ReplyTo:", "Process Name:", "Username:", "Body:"];

#[derive(Default)]
pub struct ListenText(Option<Partial>);

#[derive(Default)]
struct Partial {
    first_line: u64,
    /// Otherwise a carriage return in the body is the body's own.
    has_crlf: bool,
    is_in_body: bool,
    /// Where the body's last line begins, if that could be the first of another message.
    suspect: Option<usize>,
    /// Why it must not be sent.
    doubt: Option<String>,
    message: Recorded,
}

impl ListenText {
    pub fn is_between_messages(&self) -> bool {
        self.0.is_none()
    }

    pub fn take(&mut self, line: &[u8], number: u64, found: &mut Found) {
        let was_in_body = self.0.as_ref().is_some_and(|partial| partial.is_in_body);
        if was_in_body {
            self.take_body_line(line, number, found);
        } else if let Some(method) = after(line, "Method:") {
            self.give_up("the message has no Body line", found);
            self.begin(method, line.ends_with(b"\r"), number);
        } else if after(line, "Timestamp:").and_then(time).is_some() {
            match self.0.is_some() {
                true => self.give_up("the message has no Body line", found),
                false => found.doubt_recent(number),
            }
        } else if !line.trim_ascii().is_empty() {
            if self.0.is_none() && LABELS.iter().any(|label| after(line, label).is_some()) {
                self.begin(b"", line.ends_with(b"\r"), number);
                self.doubt("the message has no Method line".into());
            }
            if !self.0.as_mut().is_some_and(|partial| partial.take_field(line)) {
                found.push(number, stray(line));
            }
        }
        // Pasting turns padding into no-break spaces, which would become part of the field.
        if !was_in_body && let Some(character) = invisible_in(without_free_text(line)) {
            self.doubt(format!("line {number} has {character}"));
        }
    }

    pub fn end(&mut self, found: &mut Found) {
        self.give_up("the last message is cut off", found);
    }

    fn doubt(&mut self, why: String) {
        self.0.iter_mut().for_each(|partial| _ = partial.doubt.get_or_insert(why.clone()));
    }

    fn begin(&mut self, method: &[u8], has_crlf: bool, first_line: u64) {
        let message = Recorded { method: method.trim_ascii().into(), ..Recorded::default() };
        self.0 = Some(Partial { first_line, has_crlf, message, ..Partial::default() });
    }

    fn give_up(&mut self, why: &str, found: &mut Found) {
        if let Some(Partial { first_line, message, doubt, .. }) = self.0.take() {
            let why = doubt.unwrap_or_else(|| with_invisible(why, &message.body));
            found.push(first_line, Item::Damage(why));
        }
    }

    fn take_body_line(&mut self, line: &[u8], number: u64, found: &mut Found) {
        let Some(partial) = &mut self.0 else { return };
        let body = &mut partial.message.body;
        if let Some(time) = after(line, "Timestamp:").and_then(time) {
            body.pop_if(|last| *last == b' ');
            if body == b"(null)" {
                body.clear();
            }
            if line.strip_suffix(b"\r").unwrap_or(line).ends_with(b" ") && body.ends_with(b" ") {
                let remark = "spaces seem to have been added to the lines, and stay in the body";
                found.push(number, Item::Remark(remark.into()));
            }
            let message = std::mem::take(&mut partial.message);
            let item = partial.doubt.take().map_or(Item::Message(time, message), Item::Damage);
            found.push(partial.first_line, item);
            self.0 = None;
        } else if let Some(start) = partial.suspect.filter(|_| after(line, "Uri:").is_some()) {
            // Either this message was cut off, or the next is part of its body.
            let (first, outer) = (body.split_off(start), partial.first_line);
            self.give_up(
                "it has no Timestamp line like 2024-05-15 09:41:10.438965, or its body looks like a message",
                found,
            );
            let method = after(&first, "Method:").unwrap_or_default();
            self.begin(method, line.ends_with(b"\r"), number - 1);
            self.doubt(format!("it may be text in the body of the message on line {outer}"));
            found.note_trouble();
            self.take(line, number, found);
        } else if body.len() > MESSAGE_BYTES_MAX {
            self.give_up("the body is longer than any message", found);
        } else {
            body.push(b'\n');
            partial.suspect = after(line, "Method:").map(|_| body.len());
            partial.append(line);
        }
    }
}

impl Partial {
    /// Says whether the line is one that may come here.
    fn take_field(&mut self, line: &[u8]) -> bool {
        if let Some(rest) = after(line, "Body:") {
            let padding =
                rest.iter().take(BODY_PADDING).take_while(|byte| b" \t".contains(byte)).count();
            self.is_in_body = true;
            self.append(&rest[padding..]);
            return true;
        }
        let Recorded { uri, replyto, process_name, username, .. } = &mut self.message;
        let mut fields = LABELS.into_iter().zip([uri, replyto, process_name, username]);
        let Some((value, field)) =
            fields.find_map(|(label, field)| Some((after(line, label)?, field)))
        else {
            return false;
        };
        if !field.is_empty() {
            self.doubt.get_or_insert("it has one of its fields twice".into());
        }
        if value.trim_ascii() != b"(null)" {
            *field = value.trim_ascii().into();
        }
        true
    }

    fn append(&mut self, line: &[u8]) {
        let without_return = line.strip_suffix(b"\r").filter(|_| self.has_crlf);
        self.message.body.extend_from_slice(without_return.unwrap_or(line));
    }
}

/// What follows the label, in any case, if the line begins with it.
fn after<'a>(line: &'a [u8], label: &str) -> Option<&'a [u8]> {
    let (start, rest) = line.trim_ascii_start().split_at_checked(label.len())?;
    start.eq_ignore_ascii_case(label.as_bytes()).then_some(rest)
}

/// Leaves out a name or a body, in which any character may be meant.
fn without_free_text(line: &[u8]) -> &[u8] {
    let Some(rest) = LABELS[2..].iter().find_map(|label| after(line, label)) else { return line };
    let text = rest.trim_ascii_start();
    // Where the padding is short, the next character may be more of it.
    let is_short = line.len() - text.len() < "Body:".len() + BODY_PADDING;
    let first = text.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    &text[..first.filter(|_| is_short).map_or(0, char::len_utf8)]
}

/// A line that belongs to no message, and may be what is left of one.
fn stray(line: &[u8]) -> Item {
    let text = String::from_utf8_lossy(line).to_lowercase();
    if text.contains("method:") || text.contains("method") && text.contains("uri") {
        Item::Damage(with_invisible("it is neither JSON nor in the layout of fims_listen", line))
    } else {
        Item::Remark(with_invisible("it is no part of a message", line))
    }
}

/// The original's older versions left out the leading zeros of the microseconds.
fn time(text: &[u8]) -> Option<Time> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    let padded = match text.rsplit_once('.') {
        Some((whole, fraction)) if !fraction.starts_with('0') => &format!("{whole}.{fraction:0>6}"),
        _ => text,
    };
    humantime::parse_rfc3339_weak(padded).ok().map(Time::Local)
}
