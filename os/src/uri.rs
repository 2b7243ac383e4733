//! What is unwise in a URI or a prefix, though the broker would route it.

use fims_wire::uri::{is_subscribable, segments};

/// C++ and Node programs on the original libraries crash on a URI with no slash, or with 64.
pub fn is_safe_for_existing_clients(uri: &[u8]) -> bool {
    (1..64).contains(&uri.iter().filter(|&&byte| byte == b'/').count())
}

/// Why a prefix in a rule is unlikely to mean what its writer meant.
pub fn doubt_about_prefix(prefix: &str) -> Option<String> {
    let has_segment = |odd: &[&str]| {
        segments(prefix.as_bytes()).any(|one| odd.iter().any(|odd| odd.as_bytes() == one))
    };
    let odd_character = prefix.chars().find(|one| !is_subscribable(format!("/{one}").as_bytes()));
    let why = match odd_character {
        _ if has_segment(&[">", "#", "+", "..."])
            || prefix.contains(['*', '?', '[', '{', '$', '%', '<']) =>
        {
            "it has no wildcards or variables, and covers all below it anyway".into()
        }
        Some(',' | ';' | '|' | ' ') => "several prefixes must each be a string of their own".into(),
        Some(odd) => format!("it holds {odd:?}, which no subscription can name"),
        None if has_segment(&[".", ".."]) => "\".\" and \"..\" are ordinary segments".into(),
        None if prefix.ends_with(['_', '-', '.']) => {
            "it covers whole segments, not names that begin like its last".into()
        }
        None => return None,
    };
    Some(format!("the prefix {prefix:?} is taken literally: {why}"))
}
