//! What the broker publishes of a client that has come or gone.

use fims_wire::uri::BUS_PREFIX;
use fims_wire::{BROKER_NAME, Dialect, Frame, legacy};
use serde::Serialize;

use crate::peer::Peer;
use crate::types::{Credentials, Reason};

/// These keep the URI within its field, and the frame within the lowest message limit.
const SEGMENT_BYTES_MAX: usize = 128;
const NAME_BYTES_MAX: usize = 255;

pub struct Presence {
    pub uri: String,
    /// A `pub` to that URI, with the long header.
    pub frame: Vec<u8>,
}

#[derive(Serialize)]
struct Body<'a> {
    state: &'a str,
    name: &'a str,
    id: u64,
    pid: u32,
    uid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl Presence {
    /// An `up`, or with a reason a `down`. A connection that has not said its name has neither.
    pub fn of<T>(peer: &Peer<T>, gone: Option<Reason>, key: Option<&legacy::Key>) -> Option<Self> {
        let (name, id, Credentials { pid, uid, .. }) = (peer.name()?, peer.id, peer.credentials);
        let uri = format!("{BUS_PREFIX}/clients/{}/{id}", segment(name));
        let state = if gone.is_some() { "down" } else { "up" };
        let (name, reason) = (name.get(..NAME_BYTES_MAX).unwrap_or(name), gone.map(Reason::name));
        let body = serde_json::to_vec(&Body { state, name, id, pid, uid, reason }).ok()?;
        let body = &key.map(|key| key.encrypt(&body)).unwrap_or(body);
        let (method, process_name, mut frame) = (b"pub", BROKER_NAME, Vec::new());
        Frame { method, uri: uri.as_bytes(), process_name, body, ..Frame::default() }
            .append_to(&mut frame, Dialect::Long)
            .ok()?;
        Some(Self { uri, frame })
    }
}

/// One that a plain list can name, and that means nothing special in a path or a pattern.
fn segment(name: &str) -> String {
    let has_only_dots = name.bytes().all(|byte| byte == b'.');
    let safe = |byte: u8| match byte {
        b'.' if !has_only_dots => '.',
        b'-' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => byte.into(),
        _ => '_',
    };
    name.bytes().take(SEGMENT_BYTES_MAX).map(safe).collect()
}
