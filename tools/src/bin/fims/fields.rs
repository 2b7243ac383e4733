//! The fields of a JSON body. Each value keeps the exact text that it was sent in.

use std::fmt::{self, Write};

use fims_tools::note;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The path of the whole body.
pub const WHOLE: &str = ".";

/// A field with a longer path is not taken apart, which bounds the depth and the memory.
const PATH_BYTES_MAX: usize = 128;

/// A path such as `cells.0.voltage`, and the JSON there.
pub type Field<'a> = (String, &'a str);

#[derive(clap::Args)]
pub struct FieldFlags {
    /// Only this field of JSON bodies, such as soc or cells.0.voltage, or . for all of it; repeatable
    #[arg(long = "field", short = 'f', value_name = "NAME")]
    pub names: Vec<String>,
}

/// Finds the named fields, and remembers which it never found.
pub struct Picker<'a> {
    names: &'a [String],
    is_found: Vec<bool>,
}

impl<'a> Picker<'a> {
    pub fn new(flags: &'a FieldFlags) -> Self {
        Self { names: &flags.names, is_found: vec![false; flags.names.len()] }
    }

    pub fn names(&self) -> &'a [String] {
        self.names
    }

    /// With no names it gives every innermost field. A body that is not JSON has none.
    pub fn pick<'b>(&mut self, body: &'b [u8]) -> Vec<Field<'b>> {
        let (Some(json), mut fields) = (as_json(body), Vec::new()) else { return Vec::new() };
        if self.names.is_empty() {
            gather(None, json, &mut fields);
        }
        for (name, is_found) in self.names.iter().zip(&mut self.is_found) {
            if let Some(value) = find(json, name, 0) {
                *is_found = true;
                fields.push((name.clone(), value));
            }
        }
        fields
    }

    pub fn note_absent(&self) {
        for (name, _) in self.names.iter().zip(&self.is_found).filter(|(_, is_found)| !**is_found) {
            note(format_args!("fims: no message had the field {}", name.escape_debug()));
        }
    }
}

pub fn as_json(body: &[u8]) -> Option<&str> {
    serde_json::from_slice(body).ok().map(RawValue::get)
}

/// The same JSON, with nothing in it that a terminal would act on.
pub fn one_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            // The first kind can only stand between values, and the second only in strings.
            '\t' | '\r' | '\n' => {}
            '\x7f'..='\u{9f}' => _ = write!(line, "\\u{:04x}", u32::from(character)),
            _ => line.push(character),
        }
    }
    line
}

/// As a JSON object on one line.
pub fn to_object(fields: &[Field<'_>]) -> String {
    let member = |(path, value): &Field<'_>| format!("{}:{value}", serde_json::json!(path));
    one_line(&format!("{{{}}}", fields.iter().map(member).collect::<Vec<_>>().join(",")))
}

/// A name may itself have dots, so each one that begins the path is tried.
fn find<'a>(json: &'a str, path: &str, depth: usize) -> Option<&'a str> {
    if path.is_empty() || path == WHOLE {
        return Some(json);
    }
    let (bare, is_array) = (path.strip_prefix('.').unwrap_or(path), json.starts_with('['));
    let parts = if depth < PATH_BYTES_MAX { parts(json) } else { Vec::new() };
    parts.into_iter().rev().find_map(|(name, value)| {
        let indexed = || bare.strip_prefix('[')?.strip_prefix(&name)?.strip_prefix(']');
        let rest = bare.strip_prefix(&name).or_else(|| indexed().filter(|_| is_array))?;
        let ends_here = rest.is_empty() || !name.is_empty() && rest.starts_with(['.', '[']);
        find(value, Some(rest).filter(|_| ends_here)?, depth + 1)
    })
}

fn gather<'a>(path: Option<String>, json: &'a str, fields: &mut Vec<Field<'a>>) {
    let is_short = path.as_ref().is_none_or(|path| path.len() < PATH_BYTES_MAX);
    let parts = if is_short { parts(json) } else { Vec::new() };
    if parts.is_empty() {
        return fields.push((path.unwrap_or_else(|| WHOLE.into()), json));
    }
    for (name, value) in parts {
        let inner = path.as_ref().map(|path| format!("{path}.{name}"));
        gather(inner.or(Some(name)), value, fields);
    }
}

/// An object's members in their order, or an array's elements under their numbers.
pub fn parts(json: &str) -> Vec<Field<'_>> {
    struct Parts;

    impl<'de> Visitor<'de> for Parts {
        type Value = Vec<Field<'de>>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object or an array")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let members = std::iter::from_fn(|| map.next_entry::<String, &RawValue>().transpose());
            members.map(|member| member.map(|(name, value)| (name, value.get()))).collect()
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let values = std::iter::from_fn(|| list.next_element::<&RawValue>().transpose());
            values.zip(0u32..).map(|(value, index)| Ok((index.to_string(), value?.get()))).collect()
        }
    }

    match json.starts_with(['{', '[']) {
        true => serde_json::Deserializer::from_str(json).deserialize_any(Parts).unwrap_or_default(),
        false => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &str = r#"{"z":1.10,"a.b":2,"a":{"c":[3,{"d":"x"}],"e":{}},"ab":null}"#;

    #[test]
    fn a_path_is_found_however_it_is_written() {
        for (path, value) in [
            ("z", Some("1.10")),
            (".z", Some("1.10")),
            ("a.b", Some("2")),
            ("a.c.1.d", Some("\"x\"")),
            ("a.c[1].d", Some("\"x\"")),
            ("a.c[0]", Some("3")),
            ("ab", Some("null")),
            (".", Some(BODY)),
            ("a.c.10", None),
            ("z.y", None),
        ] {
            assert_eq!(find(BODY, path, 0), value, "{path}");
        }
    }

    #[test]
    fn a_body_is_taken_apart_in_its_order_and_to_a_bounded_depth() {
        let flags = FieldFlags { names: Vec::new() };
        let fields = Picker::new(&flags).pick(BODY.as_bytes());
        let flat = r#"{"z":1.10,"a.b":2,"a.c.0":3,"a.c.1.d":"x","a.e":{},"ab":null}"#;
        assert_eq!(to_object(&fields), flat);
        let deep = "[".repeat(5000) + &"]".repeat(5000);
        assert_eq!(Picker::new(&flags).pick(deep.as_bytes())[0].0.len(), PATH_BYTES_MAX + 1);
    }
}
