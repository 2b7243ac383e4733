//! The body of a `sub` frame, and the answers to it.
//!
//! ```
//! use fims_wire::subscription::{self, Subscription};
//!
//! let wanted = [Subscription::to("/site"), Subscription::to("/meters").pub_only()];
//! let body = subscription::encode(&wanted)?;
//! assert!(subscription::parse(&body).is_ok_and(|list| list.eq(wanted)));
//! # Ok::<(), subscription::EncodeError>(())
//! ```

pub mod extended;

use crate::extension::Features;
use crate::{FieldTooLong, uri};

/// A search follows up to two branches at each of these segments, so this bounds its time.
const WILDCARD_DEPTH_MAX: usize = 8;

const GROUP_BYTES_MAX: usize = 64;

/// The method that asks to replace a connection's subscriptions.
pub const METHOD: &[u8] = b"sub";

/// The body of the answer to a list that was accepted.
pub const ACCEPTED: &[u8] = b"SUCCESS";

/// One entry of a subscription list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription<'a> {
    /// This URI and all below it are heard. A segment `*` matches any one segment.
    pub uri: &'a [u8],
    /// Whether only methods that begin with `pub` are heard.
    pub pub_only: bool,
    /// Whether it does not count as a responder.
    pub is_passive: bool,
    /// Whether the last values come ahead of the live messages.
    pub wants_last_values: bool,
    /// Its queue group.
    pub group: Option<&'a [u8]>,
}

impl<'a> Subscription<'a> {
    /// Hears every method at `uri` and below.
    pub fn to(uri: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let uri = uri.as_ref();
        Self { uri, pub_only: false, is_passive: false, wants_last_values: false, group: None }
    }

    /// Hears only methods that begin with `pub`.
    #[must_use]
    pub fn pub_only(self) -> Self {
        Self { pub_only: true, ..self }
    }

    /// Hears the same, but does not count as a responder. So a request that nobody else hears
    /// still fails at once.
    #[must_use]
    pub fn passive(self) -> Self {
        Self { is_passive: true, ..self }
    }

    /// Has the broker send the last values that it keeps there, ahead of the live messages.
    #[must_use]
    pub fn with_last_values(self) -> Self {
        Self { wants_last_values: true, ..self }
    }

    /// Of the connections that subscribe under this name, only one gets each message.
    #[must_use]
    pub fn group(self, name: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { group: Some(name.as_ref()), ..self }
    }

    /// What a broker must have to serve it.
    pub fn features(&self) -> Features {
        let needs = [
            (self.wants_last_values, Features::LAST_VALUES),
            (uri::is_reserved(self.uri), Features::PRESENCE),
            (self.group.is_some(), Features::GROUPS),
            (self.uri.contains(&b'*'), Features::PATTERNS),
            (self.is_passive, Features::PASSIVE),
        ];
        needs.into_iter().filter_map(|(is_needed, feature)| is_needed.then_some(feature)).collect()
    }

    /// Says why a broker would turn it down.
    pub fn check(&self) -> Result<(), Refusal<'a>> {
        check_pattern(self.uri).map_err(|why| Refusal::InvalidPattern(self.uri, why))?;
        let Some(name) = self.group else { return Ok(()) };
        let why = match name.len() {
            _ if self.is_passive => "a passive member would take requests and not serve them",
            1..=GROUP_BYTES_MAX if is_name(name) => return Ok(()),
            _ => "a name is 1 to 64 of A-Z a-z 0-9 - . _",
        };
        Err(Refusal::InvalidGroup(name, why))
    }
}

impl<'a> From<&'a str> for Subscription<'a> {
    fn from(uri: &'a str) -> Self {
        Self::to(uri)
    }
}

impl<'a> From<&'a String> for Subscription<'a> {
    fn from(uri: &'a String) -> Self {
        Self::to(uri)
    }
}

/// Why the broker turns a list down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal<'a> {
    /// The frame has no body.
    NoData,
    /// The list is empty.
    NoUris,
    /// This URI is not [subscribable](uri::is_subscribable).
    InvalidUri(&'a [u8]),
    /// The access rules let nothing at or below this URI be heard.
    NotAllowed(&'a [u8]),
    /// The list, or the frame round it, cannot be read.
    Malformed,
    /// This URI in an extended list is no pattern, for this reason.
    InvalidPattern(&'a [u8], &'static str),
    /// A group cannot have this name, or this member, for this reason.
    InvalidGroup(&'a [u8], &'static str),
}

impl Refusal<'_> {
    /// The body of the answer, which existing clients show to their users.
    pub fn to_answer(self) -> Vec<u8> {
        match self {
            Self::NoData => b"Subscribe did not have data.".to_vec(),
            Self::NoUris => b"No uris to subscribe to.".to_vec(),
            Self::InvalidUri(uri) => [b"Invalid Uri: ", uri].concat(),
            Self::NotAllowed(what) => [b"Not allowed: ", what].concat(),
            Self::Malformed => b"Malformed subscription.".to_vec(),
            Self::InvalidPattern(uri, why) => {
                [b"Invalid Uri: ", uri, b" (", why.as_bytes(), b")"].concat()
            }
            Self::InvalidGroup(name, why) => {
                format!("Invalid group: {:.100} ({why})", name.escape_ascii().to_string()).into()
            }
        }
    }
}

/// Why a list does not fit the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// There are more than 255 entries.
    #[error("a connection can hold 255 subscriptions, not {0}")]
    TooMany(usize),
    /// A URI, or a group's name, is longer than 255 bytes.
    #[error(transparent)]
    UriTooLong(#[from] FieldTooLong),
}

/// Reads and validates a whole plain list. Bytes after it are ignored.
pub fn parse(body: &[u8]) -> Result<impl Iterator<Item = Subscription<'_>> + Clone, Refusal<'_>> {
    let (&count, rest) = body.split_first().ok_or(Refusal::NoData)?;
    if count == 0 {
        return Err(Refusal::NoUris);
    }
    let (pairs, uris) = rest.split_at_checked(2 * usize::from(count)).ok_or(Refusal::Malformed)?;
    let list = pairs.chunks_exact(2).scan(uris, |uris, pair| {
        let uri = uris.split_off(..usize::from(pair[1]))?;
        Some(Subscription { pub_only: pair[0] != 0, ..Subscription::to(uri) })
    });
    if list.clone().count() != usize::from(count) {
        return Err(Refusal::Malformed);
    }
    match list.clone().find(|entry| !uri::is_subscribable(entry.uri)) {
        Some(entry) => Err(Refusal::InvalidUri(entry.uri)),
        None => Ok(list),
    }
}

/// Writes a plain list, which has room only for `uri` and `pub_only`; an [extended] one has the rest.
/// Whether its URIs are valid is left for the broker to say.
pub fn encode(list: &[Subscription<'_>]) -> Result<Vec<u8>, EncodeError> {
    let mut body = vec![u8::try_from(list.len()).map_err(|_| EncodeError::TooMany(list.len()))?];
    for entry in list {
        body.extend([u8::from(entry.pub_only), FieldTooLong::check("uri", entry.uri)?]);
    }
    body.extend(list.iter().flat_map(|entry| entry.uri));
    Ok(body)
}

fn check_pattern(pattern: &[u8]) -> Result<(), &'static str> {
    if !pattern.starts_with(b"/") {
        return Err("it must begin with /");
    }
    uri::segments(pattern).enumerate().try_for_each(|(depth, segment)| match segment {
        uri::WILDCARD if depth < WILDCARD_DEPTH_MAX => Ok(()),
        uri::WILDCARD => Err("a * must be among the first 8 segments"),
        _ if is_name(segment) => Ok(()),
        // The wildcards of MQTT and NATS.
        _ if segment.contains(&b'+') => Err("+ is no wildcard here; a * matches any one segment"),
        _ if segment.contains(&b'#') => {
            Err("# is no wildcard here; a URI covers all below it, and a * matches any one segment")
        }
        _ if segment.contains(&b'>') => {
            Err("> is no wildcard here; a URI covers all below it, and a * matches any one segment")
        }
        _ if segment.contains(&b'*') => Err("a * must be a whole segment"),
        _ => Err("a segment is * or has only A-Z a-z 0-9 - . _"),
    })
}

fn is_name(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte))
}
