//! fims as it was before the binary header: each message is one JSON object whose body is an
//! escaped string. The sender writes it, and both the server and the receiver parse it.
//!
//! It is given every advantage that the format allows. Buffers are reused and strings borrowed,
//! and the server scans past the body without unescaping it and forwards the packet as it came,
//! also when it had to decrypt it.

use std::borrow::Cow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::envelope_cipher::EnvelopeCipher;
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
    is_encrypted: bool,
}

impl Json {
    pub fn start(setup: &Setup, is_encrypted: bool) -> anyhow::Result<Self> {
        let relay = Relay::start(move || JsonCodec(is_encrypted.then(EnvelopeCipher::new)))?;
        Ok(Self { relay, uses_mmsg: setup.uses_mmsg, is_encrypted })
    }
}

struct JsonCodec(Option<EnvelopeCipher>);

impl JsonCodec {
    fn append(
        &mut self,
        envelope: &Envelope<'_, &str>,
        packet: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        let start = packet.len();
        serde_json::to_writer(&mut *packet, envelope)?;
        self.0.as_mut().map_or(Ok(()), |cipher| cipher.encrypt(packet, start))
    }

    fn text<'a>(&'a mut self, packet: &'a [u8]) -> anyhow::Result<&'a [u8]> {
        self.0.as_mut().map_or(Ok(packet), |cipher| cipher.decrypt(packet))
    }
}

impl Codec for JsonCodec {
    fn shake_hands(_socket: &OwnedFd, _buffer: &mut [u8]) -> anyhow::Result<()> {
        Ok(())
    }

    fn read<'a>(&'a mut self, packet: &'a [u8]) -> anyhow::Result<Request<'a>> {
        let is_encrypted = self.0.is_some();
        let packet = self.text(packet)?;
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
        let mut answer = Vec::new();
        let accepted =
            Envelope { method: list.method, uri: list.uri, replyto: None, body: "SUCCESS" };
        Self(is_encrypted.then(EnvelopeCipher::new)).append(&accepted, &mut answer)?;
        Ok(Request::Subscribe { prefixes, answer })
    }
}

impl Server for Json {
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>> {
        let socket = PacketSocket::new(relay::dial(&self.relay.socket())?, self.uses_mmsg)?;
        let mut endpoint = JsonEndpoint {
            socket,
            codec: JsonCodec(self.is_encrypted.then(EnvelopeCipher::new)),
            body: String::new(),
        };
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
    codec: JsonCodec,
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
        self.socket.send(|packet| self.codec.append(&envelope, packet))
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.socket.flush()
    }

    fn incoming(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        let Some(packet) = self.socket.receive(may_wait)? else { return Ok(None) };
        self.body = serde_json::from_slice::<Envelope<'_, String>>(self.codec.text(packet)?)?.body;
        Ok(Some(self.body.as_bytes()))
    }
}
