//! fims as it was before the binary header: each message is one JSON object whose body is an
//! escaped string. The sender writes it, and both the server and the receiver parse it.
//!
//! It is given every advantage that the format allows. Buffers are reused and strings borrowed,
//! and the server scans past the body without unescaping it and forwards the packet as it came.

use std::borrow::Cow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::packets::PacketSocket;
use super::relay::{self, Codec, Relay, Request};
use super::{Endpoint, Interests, Server, Setup};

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

pub struct Json {
    relay: Relay,
    uses_mmsg: bool,
}

impl Json {
    pub fn start(setup: &Setup) -> anyhow::Result<Self> {
        Ok(Self { relay: Relay::start::<Self>()?, uses_mmsg: setup.uses_mmsg })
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
        let socket = PacketSocket::new(relay::dial(&self.relay.socket())?, self.uses_mmsg)?;
        let mut endpoint = JsonEndpoint { socket, body: String::new() };
        if !interests.prefixes.is_empty() {
            endpoint.send("sub", "", interests.prefixes.join(" ").as_bytes())?;
            endpoint.flush()?;
            while endpoint.receive(true)?.is_none() {}
        }
        Ok(Box::new(endpoint))
    }

    fn pid(&self) -> Option<u32> {
        Some(std::process::id())
    }
}

struct JsonEndpoint {
    socket: PacketSocket,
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
        self.socket.send(|packet| Ok(serde_json::to_writer(packet, &envelope)?))
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.socket.flush()
    }

    fn incoming(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        let Some(packet) = self.socket.receive(may_wait)? else { return Ok(None) };
        self.body = serde_json::from_slice::<Envelope<'_, String>>(packet)?.body;
        Ok(Some(self.body.as_bytes()))
    }
}
