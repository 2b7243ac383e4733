//! The recording's format, version 1, which docs/operations.md describes.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use base64ct::{Base64, Encoding};
use fims_client::Frame;
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::lines::with_invisible;
use super::{Item, Recorded, Time};
use crate::time::rfc3339;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string or {\"base64\": …}")]
enum Field<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

/// A header, a notice or a message. An empty field is left out. An unknown key is refused, since it
/// may be a misspelt one, without which the message would be another.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    fims_recording: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    notice: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<Field<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<Field<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replyto: Option<Field<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    process_name: Option<Field<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<Field<'a>>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "read_body")]
    body: Option<Field<'a>>,
    /// Of a last value. `fims record` writes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    age_ms: Option<u64>,
    /// Parts of the body, in its place. Such a line is not the message, and must not be replayed.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    fields: Option<&'a RawValue>,
}

pub fn write_header(output: &mut impl Write) -> io::Result<()> {
    write(output, &Line { fims_recording: Some(VERSION), ..Line::default() })
}

pub fn write_notice(output: &mut impl Write, time: SystemTime, notice: &str) -> io::Result<()> {
    write(
        output,
        &Line { time: Some(rfc3339(time)), notice: Some(notice.into()), ..Line::default() },
    )
}

pub fn write_message(
    output: &mut impl Write,
    time: SystemTime,
    frame: &Frame<'_>,
    age: Option<Duration>,
) -> io::Result<()> {
    write(output, &message_line(time, frame, age))
}

/// `fields` is a JSON object on one line.
pub fn write_fields(
    output: &mut impl Write,
    time: SystemTime,
    frame: &Frame<'_>,
    age: Option<Duration>,
    fields: &str,
) -> io::Result<()> {
    let line = message_line(time, &Frame { body: b"", ..*frame }, age);
    write(output, &Line { fields: Some(serde_json::from_str(fields)?), ..line })
}

fn message_line<'a>(time: SystemTime, frame: &Frame<'a>, age: Option<Duration>) -> Line<'a> {
    let [method, uri, replyto, process_name, username, body] =
        frame.parts(fims_wire::Dialect::Long).map(field);
    let (time, age_ms) = (Some(rfc3339(time)), age.map(|age| age.as_millis() as u64));
    let line = Line { time, method, uri, replyto, process_name, username, body, ..Line::default() };
    Line { age_ms, ..line }
}

/// It fails only on a version that must not be guessed at.
pub(super) fn read(text: &[u8], is_whole: bool) -> anyhow::Result<Option<Item>> {
    #[derive(Deserialize)]
    struct AnyHeader {
        fims_recording: serde_json::Value,
    }

    let line = serde_json::from_slice::<Line<'_>>(text);
    if !line.as_ref().is_ok_and(|line| line.fims_recording.is_none())
        && let Ok(AnyHeader { fims_recording: version }) = serde_json::from_slice(text)
    {
        ensure!(
            version == VERSION,
            "this is version {version} of the format, and this program reads version {VERSION}"
        );
        return Ok(None);
    }
    Ok(Some(match line {
        Ok(Line { notice: Some(notice), time, .. }) => {
            Item::Gap(read_time(time).unwrap_or(SystemTime::UNIX_EPOCH), notice.into())
        }
        Ok(line) => message(line).unwrap_or_else(|why| Item::Damage(with_invisible(why, text))),
        Err(error) if error.is_eof() && !is_whole => {
            Item::Damage("the last line is cut off".into())
        }
        Err(error) => Item::Damage(with_invisible(&error.to_string().replace("line 1 ", ""), text)),
    }))
}

/// A body that is written as a number, or as any other JSON, stands for exactly that text.
fn read_body<'de, 'a, D: Deserializer<'de>>(input: D) -> Result<Option<Field<'a>>, D::Error> {
    let Some(json) = Option::<&RawValue>::deserialize(input)?.map(RawValue::get) else {
        return Ok(None);
    };
    match serde_json::from_str(json) {
        Ok(field) if !json.starts_with('[') => Ok(Some(field)),
        Err(error) if json.starts_with('"') => Err(de::Error::custom(error)),
        _ => Ok(Some(Field::Text(json.to_owned().into()))),
    }
}

fn read_time(text: Option<String>) -> Result<SystemTime, &'static str> {
    let time = text.ok_or("it has no time")?.parse::<jiff::Timestamp>();
    time.and_then(SystemTime::try_from)
        .map_err(|_| "its time is not like 2024-05-15T09:41:10.438965Z")
}

fn message(line: Line<'_>) -> Result<Item, &'static str> {
    let time = read_time(line.time)?;
    let bytes = |field| match field {
        None => Ok(Vec::new()),
        Some(Field::Text(text)) => Ok(text.into_owned().into_bytes()),
        Some(Field::Binary { base64 }) => {
            Base64::decode_vec(&base64).map_err(|_| "its base64 is not valid")
        }
    };
    let recorded = Recorded {
        method: bytes(line.method)?,
        uri: bytes(line.uri)?,
        replyto: bytes(line.replyto)?,
        process_name: bytes(line.process_name)?,
        username: bytes(line.username)?,
        body: bytes(line.body)?,
    };
    Ok(Item::Message(Time::Universal(time), recorded))
}

/// JSON leaves DEL and the C1 controls as they are, and a terminal would act on those.
fn field(bytes: &[u8]) -> Option<Field<'_>> {
    let is_safe = |text: &&str| !text.contains(|character| matches!(character, '\x7f'..='\u{9f}'));
    match str::from_utf8(bytes).ok().filter(is_safe) {
        Some("") => None,
        Some(text) => Some(Field::Text(text.into())),
        None => Some(Field::Binary { base64: Base64::encode_string(bytes) }),
    }
}

fn write(output: &mut impl Write, line: &Line<'_>) -> io::Result<()> {
    serde_json::to_writer(&mut *output, line)?;
    output.write_all(b"\n")
}
