//! Redis pub/sub at its fastest: a Unix socket, exact channels, no persistence, and no replies to
//! publishers.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use fims_os::SendBuffer;

use super::peer::{Pipeline, Process, Reader};
use super::streams::redis_unit;
use super::{Endpoint, Interests, RECEIVE_TIMEOUT, Server};

pub const PROGRAM: &str = "redis-server";

pub struct Redis {
    process: Process,
    socket: PathBuf,
}

impl Redis {
    pub fn start() -> anyhow::Result<Self> {
        let arguments = ["--port", "0", "--unixsocket", "redis.socket", "--save", ""];
        let (process, socket) = Process::start(PROGRAM, &arguments, |folder| {
            Some(folder.join("redis.socket")).filter(|socket| UnixStream::connect(socket).is_ok())
        })?;
        Ok(Self { process, socket })
    }
}

impl Server for Redis {
    fn connect(&self, interests: Interests<'_>) -> anyhow::Result<Box<dyn Endpoint>> {
        let mut redis = RedisEndpoint {
            publishing: UnixStream::connect(&self.socket)?,
            subscribed: UnixStream::connect(&self.socket)?,
            pipeline: Pipeline::default(),
            reader: Reader::new(),
        };
        SendBuffer::enlarge(&redis.publishing)?;
        redis.pipeline.put("CLIENT REPLY OFF\r\n").flush(&mut redis.publishing)?;
        for uri in interests.uris {
            redis.pipeline.put("SUBSCRIBE ").put(uri).put("\r\n").flush(&mut redis.subscribed)?;
            // The confirmation is six lines, of which the last is a number.
            for _ in 0..6 {
                let line = redis
                    .reader
                    .next(&redis.subscribed, true, redis_unit)?
                    .context("Redis did not answer")?;
                let line = redis.reader.bytes_of(&line);
                ensure!(!line.starts_with(b"-"), "Redis said {}", line.escape_ascii());
            }
        }
        redis.subscribed.set_read_timeout(Some(RECEIVE_TIMEOUT))?;
        Ok(Box::new(redis))
    }

    fn pid(&self) -> Option<u32> {
        Some(self.process.pid())
    }
}

/// A connection that has subscribed may not publish, so there are two.
struct RedisEndpoint {
    publishing: UnixStream,
    subscribed: UnixStream,
    pipeline: Pipeline,
    reader: Reader,
}

impl Endpoint for RedisEndpoint {
    fn send(&mut self, _method: &str, uri: &str, body: &[u8]) -> anyhow::Result<()> {
        self.pipeline.put("*3\r\n$7\r\nPUBLISH\r\n$").put_length(uri.len()).put(uri).put("\r\n$");
        Ok(self.pipeline.put_length(body.len()).put_payload(body, &mut self.publishing)?)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.pipeline.flush(&mut self.publishing)?)
    }

    fn incoming(&self) -> BorrowedFd<'_> {
        self.subscribed.as_fd()
    }

    fn receive(&mut self, may_wait: bool) -> anyhow::Result<Option<&[u8]>> {
        let Some(unit) = self.reader.next(&self.subscribed, may_wait, redis_unit)? else {
            return Ok(None);
        };
        let bytes = self.reader.bytes_of(&unit);
        let payload =
            unit.payload.with_context(|| format!("Redis said {}", bytes.escape_ascii()))?;
        Ok(Some(&bytes[payload]))
    }
}
