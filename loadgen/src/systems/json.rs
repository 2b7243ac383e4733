//! fims as it was before the binary header: each message is one JSON object whose body is an
//! escaped string. The sender writes it, and both the server and the receiver parse it.
//!
//! It is given every advantage that the format allows. Buffers are reused and strings borrowed,
//! and the server scans past the body without unescaping it and forwards the packet as it came.

use std::borrow::Cow;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::relay::{self, Codec, PACKET_BYTES_MAX, Relay, Request};
use super::{Endpoint, Interests, RECEIVE_TIMEOUT, Server};

#[derive(Serialize, Deserialize)]
struct Envelope<'a, Body> {
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    uri: Cow<'a, str>,
    #[serde(borrow)]
    replyto: Option<Cow<'a, str>>,
    body: Body,
}

pub struct Json(Relay);

impl Json {
    pub fn start() -> anyhow::Result<Self> {
        Relay::start::<Self>().map(Self)
    }
}

impl Codec for Json {
    fn shake_hands(_socket: &OwnedFd, _buffer: &mut [u8]) -> anyhow::Result<()> {
        Ok(())
    }

    fn read(packet: &[u8]) -> anyhow::Result<Request<'_>> {
        let envelope: Envelope<'_, IgnoredAny> = serde_json::from_slice(packet)?;
        if envelope.method != "sub" {
            let uri = match envelope.uri {
                Cow::Borrowed(uri) => uri.as_bytes().into(),
                Cow::Owned(uri) => uri.into_bytes().into(),
            };
            return Ok(Request::Route { uri });
        }
        let list: Envelope<'_, String> = serde_json::from_slice(packet)?;
        let prefixes = list.body.split(' ').map(|prefix| prefix.as_bytes().to_vec()).collect();
        Ok(Request::Subscribe {
            prefixes,
            answer: serde_json::to_vec(&Envelope { body: "SUCCESS".to_owned(), ..list })?,
        })
    }
}

impl Server for Json {
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>> {
        let socket = relay::dial(&self.0.socket())?;
        let mut endpoint = JsonEndpoint {
            socket,
            outgoing: Vec::new(),
            incoming: vec![0; PACKET_BYTES_MAX],
            body: String::new(),
        };
        if !interests.prefixes.is_empty() {
            endpoint.resubscribe(interests.prefixes)?;
        }
        set_socket_timeout(&endpoint.socket, Timeout::Recv, Some(RECEIVE_TIMEOUT))?;
        Ok(Box::new(endpoint))
    }

    fn pid(&self) -> Option<u32> {
        Some(std::process::id())
    }
}

struct JsonEndpoint {
    socket: OwnedFd,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    body: String,
}

impl Endpoint for JsonEndpoint {
    fn send(&mut self, method: &str, uri: &str, body: &[u8]) -> anyhow::Result<()> {
        let envelope = Envelope {
            method: method.into(),
            uri: uri.into(),
            replyto: None,
            body: str::from_utf8(body)?,
        };
        self.outgoing.clear();
        serde_json::to_writer(&mut self.outgoing, &envelope)?;
        Ok(relay::send(&self.socket, &self.outgoing)?)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    fn receive(&mut self) -> anyhow::Result<Option<&[u8]>> {
        match relay::receive(&self.socket, &mut self.incoming) {
            Ok(packet) => self.body = serde_json::from_slice::<Envelope<'_, String>>(packet)?.body,
            Err(error) if error.downcast_ref() == Some(&Errno::AGAIN) => return Ok(None),
            Err(error) => return Err(error),
        }
        Ok(Some(self.body.as_bytes()))
    }

    fn resubscribe(&mut self, prefixes: &[String]) -> anyhow::Result<()> {
        self.send("sub", "", prefixes.join(" ").as_bytes())?;
        relay::receive(&self.socket, &mut self.incoming).map(drop)
    }
}
