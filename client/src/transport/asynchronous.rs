//! How a task waits on a connection. The two runtimes differ only in how they wait for a packet.

use std::io;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Connection;
use super::end_of_stream::EndOfStream;
use super::socket::Socket;
use crate::Error;

impl Connection {
    /// Awaits room to send. It may return early.
    pub async fn room(&self) -> io::Result<()> {
        self.register(Interest::WRITABLE)?.writable().await.map(drop)
    }

    /// Awaits either side's hanging up, without reading.
    pub async fn hung_up(&self) -> io::Result<()> {
        // There is no urgent data on these sockets, so only a hang-up counts as priority.
        self.register(Interest::PRIORITY)?.ready(Interest::PRIORITY).await.map(drop)
    }

    /// Registers a duplicate of the socket, since a descriptor can be registered only once.
    #[allow(deprecated, reason = "sound for an owned descriptor, and its successor is unsafe")]
    fn register(&self, interest: Interest) -> io::Result<AsyncFd<Socket>> {
        AsyncFd::with_interest(self.socket.try_clone()?, interest)
    }
}

pub trait AsyncReader: Sized {
    fn new(connection: &Connection) -> io::Result<Self>;

    /// One read of the socket.
    async fn receive(&self, buffer: &mut Vec<u8>) -> io::Result<usize>;

    /// Reads one packet, and gives its length. This must be awaited to its end.
    async fn read(&self, buffer: &mut Vec<u8>) -> Result<usize, Error> {
        let mut end = EndOfStream::default();
        loop {
            if let Some(bytes) = end.check(self.receive(buffer).await)? {
                return Ok(bytes);
            }
        }
    }
}

pub struct TokioReader(AsyncFd<Socket>);

impl AsyncReader for TokioReader {
    fn new(connection: &Connection) -> io::Result<Self> {
        connection.register(Interest::READABLE).map(Self)
    }

    async fn receive(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.0.async_io(Interest::READABLE, |socket| socket.receive(buffer, false)).await
    }
}

/// `tokio-uring` has no type for packet sockets, but a read on its stream is a plain `read`.
#[cfg(feature = "tokio-uring")]
pub struct UringReader {
    stream: tokio_uring::net::UnixStream,
    socket: Socket,
}

#[cfg(feature = "tokio-uring")]
impl AsyncReader for UringReader {
    fn new(connection: &Connection) -> io::Result<Self> {
        let socket = connection.socket.try_clone()?;
        // Some kernels read in a helper thread, where the handshake's time-out would apply.
        socket.set_receive_timeout(None)?;
        let stream = tokio_uring::net::UnixStream::from_std(connection.duplicate_socket()?.into());
        Ok(Self { stream, socket })
    }

    async fn receive(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        // The ring takes a trip round the runtime for each read, so a burst is taken directly.
        match self.socket.receive(buffer, false) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let outcome;
                (outcome, *buffer) = self.stream.read(std::mem::take(buffer)).await;
                outcome
            }
            outcome => outcome,
        }
    }
}
