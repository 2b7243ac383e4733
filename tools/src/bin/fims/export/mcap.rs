//! MCAP with a topic for each URI, whose messages are JSON objects, as plotting tools want them.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use base64ct::{Base64, Encoding};
use fims_client::Frame;
use indicatif::ProgressBar;
use mcap::records::MessageHeader;
use serde_json::{Value, json};

use crate::fields::{Picker, as_json, parts, to_object};
use crate::recording::json_lines;
use crate::selection::listed_uri;
use crate::source::{Sink, Source};
use crate::time::Now;

/// The format numbers its channels in 16 bits. Messages for further ones go to [`OTHERS`].
const CHANNELS_MAX: usize = 60_000;
const OTHERS: &str = "others";
const GAPS: &str = "gaps";

/// Once the schemas take this much, further topics get one that names no field.
const SCHEMAS_BYTES_MAX: usize = 16 << 20;
const SCHEMA_DEPTH_MAX: usize = 16;

struct Topics<'a, 'b> {
    picker: &'a mut Picker<'b>,
    writer: mcap::Writer<BufWriter<&'a File>>,
    /// By topic.
    schemas: HashMap<String, u16>,
    schemas_bytes: usize,
    /// By topic and sender, each with the number of its messages.
    channels: HashMap<[String; 2], (u16, u32)>,
    progress: ProgressBar,
}

pub fn export(
    source: &mut Source<'_>,
    picker: &mut Picker<'_>,
    file: &File,
    progress: ProgressBar,
) -> Result<()> {
    let library = concat!("fims ", env!("CARGO_PKG_VERSION"));
    let options = mcap::WriteOptions::new().library(library).compression_threads(0);
    let writer = options.create(BufWriter::new(file))?;
    let (schemas, schemas_bytes, channels) = Default::default();
    let mut topics = Topics { picker, writer, schemas, schemas_bytes, channels, progress };
    // What came before a failure is still made readable.
    let outcome = source.follow(&mut topics);
    let finished = topics.writer.finish();
    outcome?;
    finished?;
    Ok(topics.writer.into_inner().flush()?)
}

impl Topics<'_, '_> {
    fn write(&mut self, key: [String; 2], time: SystemTime, object: &str) -> Result<()> {
        let (channel_id, sequence) = match self.channels.get(&key) {
            Some(&(id, sequence)) => (id, sequence.wrapping_add(1)),
            None => (self.add_channel(&key, object)?, 1),
        };
        self.channels.insert(key, (channel_id, sequence));
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let log_time = since.as_nanos().try_into().unwrap_or(u64::MAX);
        let header = MessageHeader { channel_id, sequence, log_time, publish_time: log_time };
        Ok(self.writer.write_to_known_channel(&header, object.as_bytes())?)
    }

    /// A topic's schema is that of its first message.
    fn add_channel(&mut self, [topic, sender]: &[String; 2], object: &str) -> Result<u16> {
        if !self.schemas.contains_key(topic) {
            let has_room = self.schemas_bytes < SCHEMAS_BYTES_MAX;
            let schema = schema_of(if has_room { object } else { "{}" }, 0).to_string();
            self.schemas_bytes += schema.len();
            let id = self.writer.add_schema(topic, "jsonschema", schema.as_bytes())?;
            self.schemas.insert(topic.clone(), id);
        }
        let metadata = BTreeMap::from([("sender".into(), sender.clone())]);
        Ok(self.writer.add_channel(self.schemas[topic], topic, "json", &metadata)?)
    }
}

impl Sink for Topics<'_, '_> {
    fn message(&mut self, now: Now, frame: &Frame<'_>, _: Option<Duration>) -> Result<bool> {
        let object = match self.picker.names() {
            [] => as_object(frame.body),
            _ => match &self.picker.pick(frame.body)[..] {
                [] => return Ok(false),
                fields => to_object(fields),
            },
        };
        // A command is not a value of its URI, and must not be plotted as one.
        let mut topic = listed_uri(frame.uri).escape_ascii().to_string();
        if frame.method != b"pub" {
            topic = format!("{}:{topic}", frame.method.escape_ascii());
        }
        let key = [topic, frame.process_name.escape_ascii().to_string()];
        if self.channels.len() < CHANNELS_MAX || self.channels.contains_key(&key) {
            self.write(key, now.time, &object)?;
        } else {
            let mut line = Vec::new();
            json_lines::write_message(&mut line, now.time, frame, None)?;
            self.write([OTHERS.into(), String::new()], now.time, str::from_utf8(&line)?)?;
        }
        self.progress.inc(1);
        Ok(true)
    }

    fn gap(&mut self, now: Now, notice: &str) -> Result<()> {
        self.write([GAPS.into(), String::new()], now.time, &json!({ "notice": notice }).to_string())
    }
}

fn as_object(body: &[u8]) -> String {
    match (as_json(body), str::from_utf8(body)) {
        (Some(json), _) if json.starts_with('{') => json.into(),
        (Some(json), _) => format!("{{\"value\":{json}}}"),
        (None, Ok("")) => "{}".into(),
        (None, Ok(text)) => json!({ "text": text }).to_string(),
        (None, Err(_)) => json!({ "base64": Base64::encode_string(body) }).to_string(),
    }
}

fn schema_of(json: &str, depth: usize) -> Value {
    let mut inner = if depth < SCHEMA_DEPTH_MAX { parts(json) } else { Vec::new() }
        .into_iter()
        .map(|(name, value)| (name, schema_of(value, depth + 1)));
    match json.as_bytes().first() {
        Some(b'{') => {
            json!({ "type": "object", "properties": inner.collect::<serde_json::Map<_, _>>() })
        }
        Some(b'[') => {
            let items = inner.next().map_or(json!({ "type": "number" }), |(_, schema)| schema);
            json!({ "type": "array", "items": items })
        }
        Some(b'"') => json!({ "type": "string" }),
        Some(b't' | b'f') => json!({ "type": "boolean" }),
        // A null is most likely a reading that is absent.
        _ => json!({ "type": "number" }),
    }
}
