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

use crate::{FieldTooLong, uri};

/// The method that asks to replace a connection's subscriptions.
pub const METHOD: &[u8] = b"sub";

/// The body of the answer to a list that was accepted.
pub const ACCEPTED: &[u8] = b"SUCCESS";

/// One entry of a subscription list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription<'a> {
    /// This URI and all below it are heard.
    pub uri: &'a [u8],
    /// Whether only methods that begin with `pub` are heard.
    pub pub_only: bool,
}

impl<'a> Subscription<'a> {
    /// Hears every method at `uri` and below.
    pub fn to(uri: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { uri: uri.as_ref(), pub_only: false }
    }

    /// Hears only methods that begin with `pub`.
    #[must_use]
    pub fn pub_only(self) -> Self {
        Self { pub_only: true, ..self }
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

/// Reads and validates a whole list. Bytes after it are ignored.
pub fn parse(body: &[u8]) -> Result<impl Iterator<Item = Subscription<'_>> + Clone, Refusal<'_>> {
    let (&count, rest) = body.split_first().ok_or(Refusal::NoData)?;
    if count == 0 {
        return Err(Refusal::NoUris);
    }
    let (pairs, uris) = rest.split_at_checked(2 * usize::from(count)).ok_or(Refusal::Malformed)?;
    let list = pairs.chunks_exact(2).scan(uris, |uris, pair| {
        let uri = uris.split_off(..usize::from(pair[1]))?;
        Some(Subscription { uri, pub_only: pair[0] != 0 })
    });
    if list.clone().count() != usize::from(count) {
        return Err(Refusal::Malformed);
    }
    match list.clone().find(|entry| !uri::is_subscribable(entry.uri)) {
        Some(entry) => Err(Refusal::InvalidUri(entry.uri)),
        None => Ok(list),
    }
}

/// Writes a list. Whether its URIs are valid is left for the broker to say.
pub fn encode(list: &[Subscription<'_>]) -> Result<Vec<u8>, EncodeError> {
    let mut body = vec![u8::try_from(list.len()).map_err(|_| EncodeError::TooMany(list.len()))?];
    for entry in list {
        body.extend([u8::from(entry.pub_only), FieldTooLong::check("uri", entry.uri)?]);
    }
    body.extend(list.iter().flat_map(|entry| entry.uri));
    Ok(body)
}
