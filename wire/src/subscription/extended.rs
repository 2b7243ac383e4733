//! Lists whose entries can be patterns, passive, in a queue group, or ask for last values.
//!
//! Such a list begins with a zero, so a broker that does not know it takes it for an empty one,
//! refuses it, and changes nothing.
//!
//! ```
//! use fims_wire::subscription::{Subscription, extended};
//!
//! let wanted = [
//!     Subscription::to("/components/*/soc").with_last_values(),
//!     Subscription::to("/jobs").group("workers"),
//! ];
//! assert_eq!(extended::parse(&extended::encode(&wanted)?), Ok(wanted.to_vec()));
//! # Ok::<(), fims_wire::subscription::EncodeError>(())
//! ```

use super::{EncodeError, Refusal, Subscription};
use crate::extension::Features;
use crate::{FieldTooLong, uri};

/// A search follows up to two branches at each of these segments, so this bounds its time.
const WILDCARD_DEPTH_MAX: usize = 8;

const GROUP_BYTES_MAX: usize = 64;

const PUB_ONLY: u8 = 1;
const PASSIVE: u8 = 2;
const LAST_VALUES: u8 = 4;
const GROUP: u8 = 8;

/// A [`Subscription`] with further options. Its methods make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExtendedSubscription<'a> {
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
    /// See [`ExtendedSubscription::passive`].
    #[must_use]
    pub fn passive(self) -> ExtendedSubscription<'a> {
        ExtendedSubscription::from(self).passive()
    }

    /// See [`ExtendedSubscription::with_last_values`].
    #[must_use]
    pub fn with_last_values(self) -> ExtendedSubscription<'a> {
        ExtendedSubscription::from(self).with_last_values()
    }

    /// See [`ExtendedSubscription::group`].
    #[must_use]
    pub fn group(self, name: &'a (impl AsRef<[u8]> + ?Sized)) -> ExtendedSubscription<'a> {
        ExtendedSubscription::from(self).group(name)
    }
}

impl<'a> ExtendedSubscription<'a> {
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

impl<'a, T: Into<Subscription<'a>>> From<T> for ExtendedSubscription<'a> {
    fn from(plain: T) -> Self {
        let Subscription { uri, pub_only } = plain.into();
        Self { uri, pub_only, is_passive: false, wants_last_values: false, group: None }
    }
}

/// Reads and validates a whole list.
pub fn parse(body: &[u8]) -> Result<Vec<ExtendedSubscription<'_>>, Refusal<'_>> {
    let [0, count @ 1..=u8::MAX, rest @ ..] = body else { return Err(Refusal::Malformed) };
    let mut rest = rest;
    let list: Option<Vec<_>> = (0..*count).map(|_| take_entry(&mut rest)).collect();
    let list = list.filter(|_| rest.is_empty()).ok_or(Refusal::Malformed)?;
    list.iter().try_for_each(ExtendedSubscription::check).map(|()| list)
}

/// Writes a list. Whether its entries are valid is left for the broker to say.
pub fn encode(list: &[ExtendedSubscription<'_>]) -> Result<Vec<u8>, EncodeError> {
    let count = u8::try_from(list.len()).map_err(|_| EncodeError::TooMany(list.len()))?;
    let mut body = vec![0, count];
    for entry in list {
        let flags = (u8::from(entry.pub_only) * PUB_ONLY)
            | (u8::from(entry.is_passive) * PASSIVE)
            | (u8::from(entry.wants_last_values) * LAST_VALUES)
            | (u8::from(entry.group.is_some()) * GROUP);
        body.extend([flags, FieldTooLong::check("uri", entry.uri)?]);
        body.extend(entry.uri);
        if let Some(name) = entry.group {
            body.push(FieldTooLong::check("group", name)?);
            body.extend(name);
        }
    }
    Ok(body)
}

fn take_entry<'a>(rest: &mut &'a [u8]) -> Option<ExtendedSubscription<'a>> {
    let flags = *rest.split_off_first()?;
    let mut take_text = || rest.split_off_first().and_then(|&bytes| rest.split_off(..bytes.into()));
    let entry = ExtendedSubscription {
        uri: take_text()?,
        pub_only: flags & PUB_ONLY != 0,
        is_passive: flags & PASSIVE != 0,
        wants_last_values: flags & LAST_VALUES != 0,
        group: if flags & GROUP != 0 { Some(take_text()?) } else { None },
    };
    (flags < 2 * GROUP).then_some(entry)
}

fn check_pattern(pattern: &[u8]) -> Result<(), &'static str> {
    if !pattern.starts_with(b"/") {
        return Err("it must begin with /");
    }
    uri::segments(pattern).enumerate().try_for_each(|(depth, segment)| match segment {
        uri::WILDCARD if depth < WILDCARD_DEPTH_MAX => Ok(()),
        uri::WILDCARD => Err("a * must be among the first 8 segments"),
        _ if segment.contains(&b'*') => Err("a * must be a whole segment"),
        _ if is_name(segment) => Ok(()),
        _ => Err("a segment is * or has only A-Z a-z 0-9 - . _"),
    })
}

fn is_name(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte))
}
