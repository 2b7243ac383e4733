//! URIs as subjects and bytes as header values, both without loss.

use std::borrow::Cow;

use fims_wire::uri::{segments, split_first};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

/// Besides all that is not ASCII.
const NOT_IN_HEADERS: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const NOT_IN_TOKENS: &AsciiSet = &NOT_IN_HEADERS.add(b'.').add(b'*').add(b'>');

/// The root, and a token for each segment.
pub fn subject_of(root: &str, uri: &[u8]) -> String {
    let mut subject = String::with_capacity(root.len() + uri.len());
    subject.push_str(root);
    for segment in segments(uri) {
        subject.push('.');
        subject.extend(percent_encode(segment, NOT_IN_TOKENS));
    }
    subject
}

/// `None` unless [`subject_of`] spells it so. Any other spelling would pass NATS's deny rules.
pub fn uri_of(root: &str, subject: &str) -> Option<Vec<u8>> {
    let tokens = match subject.strip_prefix(root)? {
        "" => return Some(b"/".to_vec()),
        rest => rest.strip_prefix('.')?,
    };
    let mut uri = Vec::with_capacity(tokens.len() + 1);
    for token in tokens.split('.') {
        let segment = from_text(token.as_bytes());
        let spelt = percent_encode(&segment, NOT_IN_TOKENS).flat_map(str::bytes);
        if segment.is_empty() || segment.contains(&b'/') || !spelt.eq(token.bytes()) {
            return None;
        }
        uri.push(b'/');
        uri.extend_from_slice(&segment);
    }
    Some(uri)
}

pub fn is_under(root: &str, subject: &str) -> bool {
    subject.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether [`uri_of`] gives exactly this spelling back.
pub fn is_canonical(uri: &[u8]) -> bool {
    uri == b"/"
        || uri.starts_with(b"/")
            && !uri.ends_with(b"/")
            && !uri.windows(2).any(|pair| pair == b"//")
}

pub fn append_text(text: &mut Vec<u8>, bytes: &[u8]) {
    percent_encode(bytes, NOT_IN_HEADERS).for_each(|part| text.extend_from_slice(part.as_bytes()));
}

pub fn from_text(text: &[u8]) -> Cow<'_, [u8]> {
    if text.contains(&b'%') { percent_decode(text).into() } else { text.into() }
}

/// What a local URI is called on NATS.
pub fn mounted<'a>(mount: &str, uri: &'a [u8]) -> Cow<'a, [u8]> {
    match uri {
        _ if mount.is_empty() => uri.into(),
        b"/" => mount.as_bytes().to_vec().into(),
        [b'/', ..] => [mount.as_bytes(), uri].concat().into(),
        _ => [mount.as_bytes(), b"/", uri].concat().into(),
    }
}

pub fn unmounted<'a>(mount: &str, uri: &'a [u8]) -> Option<&'a [u8]> {
    let rest = segments(mount.as_bytes()).try_fold(uri, |rest, expected| {
        split_first(rest).filter(|(segment, _)| *segment == expected).map(|(_, rest)| rest)
    })?;
    Some(if rest.is_empty() { b"/" } else { rest })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn uris() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![any::<u8>(), proptest::sample::select(b"///.*>@ %2Fa\r\n")];
        proptest::collection::vec(byte, 1..40)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_uri_has_a_literal_subject_that_leads_back(uri in uris()) {
            let subject = subject_of("a.b", &uri);
            prop_assert!(subject.bytes().all(|byte| byte.is_ascii_graphic() && !b"*>".contains(&byte)));
            prop_assert!(subject.split('.').all(|token| !token.is_empty()));
            let back = uri_of("a.b", &subject).unwrap();
            prop_assert!(segments(&back).eq(segments(&uri)));
            prop_assert_eq!(back == uri, is_canonical(&uri));
        }

        #[test]
        fn any_bytes_fit_a_header(bytes in uris()) {
            let mut text = Vec::new();
            append_text(&mut text, &bytes);
            let text = String::from_utf8(text).unwrap();
            prop_assert!(text.bytes().all(|byte| byte.is_ascii_graphic()));
            prop_assert_eq!(&*from_text(text.as_bytes()), &bytes[..]);
        }

        #[test]
        fn a_mount_point_comes_off_again(rest in uris()) {
            let uri = [b"/", &rest[..]].concat();
            let shared = mounted("/sites/alpha", &uri);
            prop_assert_eq!(unmounted("/sites/alpha", &shared), Some(&uri[..]));
            prop_assert_eq!(unmounted("/sites/alph", &shared), None);
        }
    }

    #[test]
    fn subjects_read_as_the_manual_says() {
        assert_eq!(subject_of("fims", b"/site/soc"), "fims.site.soc");
        assert_eq!(
            subject_of("fims", "/v1.2/*/>/a@b c/é".as_bytes()),
            "fims.v1%2E2.%2A.%3E.a@b%20c.%C3%A9"
        );
        assert_eq!(subject_of("fims", b"/"), "fims");
    }

    #[test]
    fn a_uri_has_one_spelling_only() {
        let escapes =
            ["fims.%62", "fims.%2e", "fims.%", "fims.%2", "fims.%zz", "fims.é", "fims.a*"];
        let segments = ["fims.a%2Fb", "fims.a/b", "fims..a", "fims.", "fimsy.a", "other"];
        for subject in escapes.into_iter().chain(segments) {
            assert_eq!(uri_of("fims", subject), None, "{subject}");
        }
    }
}
