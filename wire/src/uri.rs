//! What a URI means. It is its non-empty segments, so `/a//b/` and `a/b` both mean `/a/b`.
//!
//! ```
//! use fims_wire::uri;
//!
//! assert!(uri::covers(b"/site/ess", b"site//ess/soc"));
//! assert!(!uri::covers(b"/site/ess", b"/site/ess_2"));
//! ```

/// Clients await their replies below this URI, each under a name that cannot be guessed.
pub const REPLY_PREFIX: &str = "/_reply";

/// Only the broker sends at or below this URI, and only a subscription that names it hears that.
pub const BUS_PREFIX: &str = "/_bus";

/// In a pattern, the segment that matches any one segment.
pub const WILDCARD: &[u8] = b"*";

/// The segments of a URI, outermost first.
#[inline]
pub fn segments(mut uri: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let segment;
        (segment, uri) = split_first(uri)?;
        Some(segment)
    })
}

/// The first segment, and all that follows it.
#[inline]
pub fn split_first(uri: &[u8]) -> Option<(&[u8], &[u8])> {
    let uri = &uri[uri.iter().position(|&byte| byte != b'/')?..];
    Some(uri.split_at(uri.iter().position(|&byte| byte == b'/').unwrap_or(uri.len())))
}

/// Whether a subscription to `prefix` hears a message sent to `uri`.
pub fn covers(prefix: &[u8], uri: &[u8]) -> bool {
    let mut below = segments(uri);
    segments(prefix).all(|segment| below.next() == Some(segment))
}

/// The same for a subscription that may be a pattern.
///
/// ```
/// use fims_wire::uri::matches;
///
/// assert!(matches(b"/components/*/soc", b"/components/ess_1/soc/cells"));
/// assert!(!matches(b"/components/*", b"/components"));
/// ```
pub fn matches(pattern: &[u8], uri: &[u8]) -> bool {
    let mut below = segments(uri);
    segments(pattern)
        .all(|wanted| below.next().is_some_and(|segment| wanted == segment || wanted == WILDCARD))
}

/// Whether a URI is [`BUS_PREFIX`] or lies below it.
#[inline]
pub fn is_reserved(uri: &[u8]) -> bool {
    // The usual URI is settled by its first two bytes.
    !matches!(uri, [b'/', b'a'..=b'z', ..]) && covers(BUS_PREFIX.as_bytes(), uri)
}

/// Whether a URI lies strictly below [`REPLY_PREFIX`].
///
/// ```
/// use fims_wire::uri::is_for_replies;
///
/// assert!(is_for_replies(b"/_reply/5f3a/1"));
/// assert!(!is_for_replies(b"/_reply/") && !is_for_replies(b"/_reply_2/1"));
/// ```
pub fn is_for_replies(uri: &[u8]) -> bool {
    covers(REPLY_PREFIX.as_bytes(), uri) && segments(uri).nth(1).is_some()
}

/// Whether a plain list may have this URI. Routed URIs are not validated.
pub fn is_subscribable(uri: &[u8]) -> bool {
    uri.starts_with(b"/")
        && uri.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-./_".contains(byte))
}
