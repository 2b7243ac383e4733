//! One connection's bytes.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Address;
use crate::bridge::logic::protocol::{self, Info, Operation};

/// Each read wakes the bus's thread and then the broker, so it takes as much as there is.
const READ_BYTES: usize = 1 << 20;

pub struct Link {
    pub reader: Reader,
    pub writer: Writer,
    pub address: Address,
    pub peer: SocketAddr,
    /// As it was at the login.
    pub round_trip: Duration,
    /// The server's latest.
    pub info: Info,
}

pub struct Reader<R = Box<dyn AsyncRead + Unpin>> {
    stream: R,
    input: BytesMut,
    /// The length of the operation that was given last, which may not all have come yet.
    used: usize,
}

pub struct Writer {
    stream: Box<dyn AsyncWrite + Unpin>,
    must_flush: bool,
    has_failed: bool,
}

impl Link {
    pub fn new(
        stream: impl AsyncRead + AsyncWrite + 'static,
        address: Address,
        peer: SocketAddr,
        info: Info,
    ) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let writer = Writer { stream: Box::new(writer), must_flush: false, has_failed: false };
        Self {
            reader: Reader::new(Box::new(reader)),
            writer,
            address,
            peer,
            round_trip: Duration::ZERO,
            info,
        }
    }

    /// For the log.
    pub fn name(&self) -> String {
        format!("{} ({})", self.info.server_name.escape_debug(), self.peer)
    }
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, input: BytesMut::new(), used: 0 }
    }

    /// Waits for more bytes. It can be cancelled.
    pub async fn fill(&mut self) -> anyhow::Result<()> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 2 {
            self.input.reserve(READ_BYTES);
        }
        ensure!(self.stream.read_buf(&mut self.input).await? > 0, "it has closed the connection");
        Ok(())
    }

    /// The next operation that has come whole.
    pub fn next(&mut self) -> anyhow::Result<Option<Operation<'_>>> {
        let passed = self.used.min(self.input.len());
        self.input.advance(passed);
        self.used -= passed;
        Ok(protocol::parse(&self.input)?.map(|(operation, length)| {
            self.used = length;
            operation
        }))
    }
}

impl Writer {
    /// Gives how many it has taken, and waits for ever if there is nothing to do. It can be
    /// cancelled. A failure is left for the reader to find, after the server's last words.
    pub async fn write(&mut self, bytes: &[u8]) -> usize {
        if self.has_failed || bytes.is_empty() && !self.must_flush {
            return pending().await;
        }
        let outcome = match bytes {
            [] => self.stream.flush().await.map(|()| 0),
            _ => self.stream.write(bytes).await,
        };
        (self.must_flush, self.has_failed) = (!bytes.is_empty(), outcome.is_err());
        outcome.unwrap_or(0)
    }

    pub async fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }
}
