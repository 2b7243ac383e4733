//! NATS, spoken directly so that no client library's overhead counts against it. A URI serves as
//! a subject of one token.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, bail};

use super::peer::{Pipeline, Process, Reader};
use super::streams::{Unit, nats_unit};
use super::{Endpoint, Interests, RECEIVE_TIMEOUT, Server};

pub const PROGRAM: &str = "nats-server";

pub struct Nats {
    process: Process,
    pub address: SocketAddr,
}

impl Nats {
    pub fn start() -> anyhow::Result<Self> {
        let arguments = ["--addr", "127.0.0.1", "--port", "-1", "--ports_file_dir", "."];
        let (process, address) = Process::start(PROGRAM, &arguments, announced_address)?;
        Ok(Self { process, address })
    }
}

fn announced_address(folder: &Path) -> Option<SocketAddr> {
    let ports = fs::read(fs::read_dir(folder).ok()?.next()?.ok()?.path()).ok()?;
    let ports: serde_json::Value = serde_json::from_slice(&ports).ok()?;
    ports["nats"][0].as_str()?.strip_prefix("nats://")?.parse().ok()
}

impl Server for Nats {
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_nodelay(true)?;
        let mut nats =
            NatsEndpoint { stream, pipeline: Pipeline::default(), reader: Reader::new() };
        nats.pipeline.put("CONNECT {\"verbose\":false,\"pedantic\":false}\r\n");
        for (id, uri) in interests.uris.iter().enumerate() {
            nats.pipeline.put("SUB ").put(uri).put(" ").put_length(id);
        }
        nats.pipeline.put("PING\r\n").flush(&mut nats.stream)?;
        loop {
            let unit = nats.next_unit(true)?.context("NATS did not answer")?;
            if nats.reader.bytes_of(&unit).starts_with(b"PONG") {
                nats.stream.set_read_timeout(Some(RECEIVE_TIMEOUT))?;
                return Ok(Box::new(nats));
            }
        }
    }

    fn pid(&self) -> Option<u32> {
        Some(self.process.pid())
    }
}

struct NatsEndpoint {
    stream: TcpStream,
    pipeline: Pipeline,
    reader: Reader,
}

impl NatsEndpoint {
    fn next_unit(&mut self, may_wait: bool) -> anyhow::Result<Option<Unit>> {
        let Some(unit) = self.reader.next(&self.stream, may_wait, nats_unit)? else {
            return Ok(None);
        };
        match self.reader.bytes_of(&unit) {
            b"PING\r\n" => self.pipeline.put("PONG\r\n").flush(&mut self.stream)?,
            error @ [b'-', ..] => bail!("NATS said {}", error.escape_ascii()),
            _ => {}
        }
        Ok(Some(unit))
    }
}

impl Endpoint for NatsEndpoint {
    fn send(&mut self, _method: &str, uri: &str, body: &[u8]) -> anyhow::Result<()> {
        self.pipeline.put("PUB ").put(uri).put(" ").put_length(body.len());
        Ok(self.pipeline.put_payload(body, &mut self.stream)?)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.pipeline.flush(&mut self.stream)?)
    }

    fn incoming(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        while let Some(unit) = self.next_unit(may_wait)? {
            if let Some(payload) = unit.payload.clone() {
                return Ok(Some(&self.reader.bytes_of(&unit)[payload]));
            }
        }
        Ok(None)
    }
}
