//! The checks of URIs and methods on the command line. The broker routes any bytes, so a slip
//! there would go unnoticed.

use std::ffi::OsString;

use clap::builder::{OsStringValueParser, TypedValueParser};
use fims_os::text::name_invisible;
use fims_wire::FIELD_BYTES_MAX;
use fims_wire::uri::{WILDCARD, segments};

pub fn method() -> impl TypedValueParser<Value = OsString> {
    OsStringValueParser::new().try_map(|text| match text.len() {
        _ if name_invisible(&text.to_string_lossy()).is_some() => Err("not all of it can be seen"),
        1..=FIELD_BYTES_MAX => Ok(text),
        _ => Err("it must have 1 to 255 bytes"),
    })
}

pub fn uri() -> impl TypedValueParser<Value = OsString> {
    method().try_map(|text| match text.as_encoded_bytes() {
        [b'/', ..] => Ok(text),
        _ => Err("a URI begins with /"),
    })
}

pub fn pattern() -> impl TypedValueParser<Value = OsString> {
    let is_part_wild = |segment: &[u8]| segment != WILDCARD && segment.contains(&b'*');
    uri().try_map(move |text| {
        let is_sound = !segments(text.as_encoded_bytes()).any(is_part_wild);
        if is_sound { Ok(text) } else { Err("a * must be a whole segment") }
    })
}
