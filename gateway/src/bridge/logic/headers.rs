//! The fields of a frame that a subject and a payload have no place for.

use std::borrow::Cow;

use async_nats::{HeaderMap, HeaderName};

use super::names::{from_text, to_text};
use super::stamp::Stamp;

const METHOD: &str = "Fims-Method";
const PROCESS_NAME: &str = "Fims-Process";
const USERNAME: &str = "Fims-User";
const URI: &str = "Fims-Uri";
const REPLYTO: &str = "Fims-Replyto";
const STAMP: &str = "Fims-Stamp";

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
}

impl<'a> Headers<'a> {
    /// Case is ignored, or a `fims-method: set` would pass for a `pub`.
    pub fn read(map: Option<&'a HeaderMap>) -> Self {
        let mut headers = Self::default();
        for (name, values) in map.iter().flat_map(|map| map.iter()) {
            let (name, value): (&[u8], &[u8]) =
                (name.as_ref(), values.first().map_or(b"", AsRef::as_ref));
            let is = |known: &str| {
                name == known.as_bytes() || name.eq_ignore_ascii_case(known.as_bytes())
            };
            match () {
                () if is(METHOD) => headers.method = from_text(value),
                () if is(PROCESS_NAME) => headers.process_name = from_text(value),
                () if is(STAMP) => headers.stamp = Stamp::parse(value),
                () if is(USERNAME) => headers.username = from_text(value),
                () if is(URI) => headers.uri = from_text(value),
                () if is(REPLYTO) => headers.replyto = from_text(value),
                () => {}
            }
        }
        headers
    }

    /// With the size that they take of a server's `max_payload`.
    pub fn write(&self) -> (HeaderMap, usize) {
        let (mut map, mut bytes) = (HeaderMap::new(), "NATS/1.0\r\n\r\n".len());
        let mut add = |name: &'static str, value: String| {
            bytes += name.len() + value.len() + ": \r\n".len();
            map.insert(HeaderName::from_static(name), value);
        };
        let fields = [
            (METHOD, &self.method),
            (PROCESS_NAME, &self.process_name),
            (USERNAME, &self.username),
            (URI, &self.uri),
            (REPLYTO, &self.replyto),
        ];
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
            add(name, to_text(value));
        }
        if let Some(stamp) = self.stamp {
            add(STAMP, stamp.to_text());
        }
        (map, bytes)
    }
}
