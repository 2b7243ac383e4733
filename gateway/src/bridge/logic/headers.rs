//! The fields of a frame that a subject and a payload have no place for.

use std::borrow::Cow;

use super::names::{append_text, from_text};
use super::stamp::Stamp;
use super::trails::{TRAIL_MAX, Trail};

const VERSION: &[u8] = b"NATS/1.0";
const METHOD: &str = "Fims-Method";
const PROCESS_NAME: &str = "Fims-Process";
const USERNAME: &str = "Fims-User";
const URI: &str = "Fims-Uri";
const REPLYTO: &str = "Fims-Replyto";
const STAMP: &str = "Fims-Stamp";
const TIMEOUT: &str = "Fims-Timeout";
const VIA: &str = "Fims-Via";
const SERVICE_ERRORS: [&str; 2] = ["Nats-Service-Error", "Nats-Service-Error-Code"];

/// An absent one is empty.
#[derive(Default)]
pub struct Headers<'a> {
    pub method: Cow<'a, [u8]>,
    pub process_name: Cow<'a, [u8]>,
    pub username: Cow<'a, [u8]>,
    /// Where the subject would lose a slash too many or too few.
    pub uri: Cow<'a, [u8]>,
    /// Where a seal binds it.
    pub replyto: Cow<'a, [u8]>,
    pub stamp: Option<Stamp>,
    /// What is left of its sender's time-out.
    pub timeout_ms: Option<u64>,
    /// The trail ahead of the stamp's origin.
    pub via: Trail,
    /// Only NATS's own messages have one, such as `503` for no responders.
    pub status: &'a [u8],
    /// What a NATS service says in place of a result.
    pub service_error: Option<&'a [u8]>,
}

impl<'a> Headers<'a> {
    /// Case is ignored, or a `fims-method: set` would pass for a `pub`. It gives `None` for a block
    /// with a line that is no header, or with two values for one field.
    pub fn read(block: &'a [u8]) -> Option<Self> {
        let mut headers = Self::default();
        let mut lines =
            block.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty());
        if let Some(first) = lines.next() {
            headers.status = first.strip_prefix(VERSION)?.trim_ascii();
        }
        for line in lines {
            let colon = memchr::memchr(b':', line)?;
            let (name, value) = (line[..colon].trim_ascii(), line[colon + 1..].trim_ascii());
            let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
            let field = match () {
                () if is(METHOD) => &mut headers.method,
                () if is(PROCESS_NAME) => &mut headers.process_name,
                () if is(USERNAME) => &mut headers.username,
                () if is(URI) => &mut headers.uri,
                () if is(REPLYTO) => &mut headers.replyto,
                () => {
                    if is(STAMP) {
                        headers.stamp = Stamp::parse(value);
                    } else if is(TIMEOUT) {
                        if headers
                            .timeout_ms
                            .replace(str::from_utf8(value).ok()?.parse().ok()?)
                            .is_some()
                        {
                            return None;
                        }
                    } else if is(VIA) {
                        let origins = str::from_utf8(value).ok()?.split('-').take(TRAIL_MAX);
                        headers.via =
                            origins.map(|origin| origin.parse().ok()).collect::<Option<_>>()?;
                    } else if is(SERVICE_ERRORS[0])
                        || is(SERVICE_ERRORS[1]) && headers.service_error.is_none()
                    {
                        headers.service_error = Some(value);
                    }
                    continue;
                }
            };
            let earlier = std::mem::replace(field, from_text(value));
            if !earlier.is_empty() && earlier != *field {
                return None;
            }
        }
        Some(headers)
    }

    pub fn trail(&self) -> impl Iterator<Item = u64> {
        self.via.iter().copied().chain(self.stamp.map(|stamp| stamp.origin))
    }

    pub fn write(&self) -> Vec<u8> {
        fn begin(block: &mut Vec<u8>, name: &str) {
            ["\r\n", name, ": "].iter().for_each(|part| block.extend_from_slice(part.as_bytes()));
        }
        fn add_numbers(block: &mut Vec<u8>, name: &str, numbers: &[u64]) {
            begin(block, name);
            for &number in numbers {
                block.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                block.push(b'-');
            }
            block.pop();
        }
        let mut block = Vec::with_capacity(192);
        block.extend_from_slice(VERSION);
        let fields = [
            (METHOD, &self.method),
            (PROCESS_NAME, &self.process_name),
            (USERNAME, &self.username),
            (URI, &self.uri),
            (REPLYTO, &self.replyto),
        ];
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
            begin(&mut block, name);
            append_text(&mut block, value);
        }
        if let Some(Stamp { origin, number, count, time_ms }) = self.stamp {
            add_numbers(&mut block, STAMP, &[origin, number, count, time_ms]);
        }
        if let Some(timeout_ms) = self.timeout_ms {
            add_numbers(&mut block, TIMEOUT, &[timeout_ms]);
        }
        if !self.via.is_empty() {
            add_numbers(&mut block, VIA, &self.via);
        }
        block.extend_from_slice(b"\r\n\r\n");
        block
    }
}
