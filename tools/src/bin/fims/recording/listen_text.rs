//! The text that `fims_listen` prints, as it is found on sites' disks.

use std::time::SystemTime;

use fims_wire::MESSAGE_BYTES_MAX;

use super::{Found, Item, Recorded};

/// What follows `Body:` before the body begins.
const BODY_PADDING: usize = 9;

#[derive(Default)]
pub struct ListenText(Option<Partial>);

struct Partial {
    first_line: u64,
    /// Otherwise a carriage return in the body is the body's own.
    has_crlf: bool,
    is_in_body: bool,
    /// Where the body's last line begins, if that could be the first of another message.
    suspect: Option<usize>,
    message: Recorded,
}

impl ListenText {
    pub fn is_between_messages(&self) -> bool {
        self.0.is_none()
    }

    pub fn take(&mut self, line: &[u8], number: u64, found: &mut Found) {
        if self.0.as_ref().is_some_and(|partial| partial.is_in_body) {
            self.take_body_line(line, number, found);
        } else if let Some(method) = after(line, "Method:") {
            self.give_up("the message has no Body line", found);
            self.begin(method, line.ends_with(b"\r"), number);
        } else if !line.trim_ascii().is_empty()
            && !self.0.as_mut().is_some_and(|partial| partial.take_field(line))
        {
            let item = match after(line, "Body:") {
                Some(_) => Item::Damage("the message has no Method line".into()),
                None => Item::Remark("it is no part of a message".into()),
            };
            found.push_back((number, item));
        }
    }

    pub fn end(&mut self, found: &mut Found) {
        let remark = |partial: Partial| {
            (partial.first_line, Item::Remark("the last message is cut off".into()))
        };
        found.extend(self.0.take().map(remark));
    }

    fn begin(&mut self, method: &[u8], has_crlf: bool, first_line: u64) {
        let message = Recorded { method: method.trim_ascii().into(), ..Recorded::default() };
        self.0 = Some(Partial { first_line, has_crlf, is_in_body: false, suspect: None, message });
    }

    fn give_up(&mut self, why: &str, found: &mut Found) {
        found.extend(self.0.take().map(|partial| (partial.first_line, Item::Damage(why.into()))));
    }

    fn take_body_line(&mut self, line: &[u8], number: u64, found: &mut Found) {
        let Some(partial) = &mut self.0 else { return };
        let body = &mut partial.message.body;
        if let Some(time) = after(line, "Timestamp:").and_then(time) {
            body.pop_if(|last| *last == b' ');
            if body == b"(null)" {
                body.clear();
            }
            found.extend(
                self.0.take().map(|whole| (whole.first_line, Item::Message(time, whole.message))),
            );
        } else if let Some(start) = partial.suspect.filter(|_| after(line, "Uri:").is_some()) {
            // A message that was cut off must not swallow the next as its body.
            let first = body.split_off(start);
            self.give_up(
                "the message has no Timestamp line like 2024-05-15 09:41:10.438965",
                found,
            );
            self.begin(
                after(&first, "Method:").unwrap_or_default(),
                line.ends_with(b"\r"),
                number - 1,
            );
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
        let fields = [
            ("Uri:", uri),
            ("ReplyTo:", replyto),
            ("Process Name:", process_name),
            ("Username:", username),
        ];
        let mut matching =
            fields.into_iter().filter_map(|(label, field)| Some((after(line, label)?, field)));
        let Some((value, field)) = matching.find(|(_, field)| field.is_empty()) else {
            return false;
        };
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

/// The zone is unknown and does not matter: only the gaps between messages are used.
fn time(text: &[u8]) -> Option<SystemTime> {
    humantime::parse_rfc3339_weak(str::from_utf8(text.trim_ascii()).ok()?).ok()
}
