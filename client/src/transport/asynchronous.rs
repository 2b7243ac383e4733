//! How a task waits on a connection. The two runtimes differ only in how they wait for a packet.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use fims_lane::{RoomBells, Sleep, Spin};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Connection;
use super::end_of_stream::EndOfStream;
use super::socket::Socket;
use crate::Error;

impl Connection {
    /// Awaits room to send. It may return early.
    pub async fn room(&self) -> io::Result<()> {
        let Some(lane) = self.lane.as_ref().filter(|lane| !lane.is_bypassed()) else {
            return register(self.socket.as_fd(), Interest::WRITABLE)?.writable().await.map(drop);
        };
        let bells = lane.end.take_room_bells();
        if bells == RoomBells::Rung {
            lane.room_rang.notify_waiters();
        }
        let taken_by_another = lane.room_rang.notified();
        match lane.has_room(bells) {
            Ok(true) => {}
            Ok(false) => {
                let room = register(lane.end.room_socket(), Interest::READABLE)?;
                tokio::select! {
                    () = taken_by_another => {}
                    rung = room.readable() => drop(rung?),
                }
            }
            Err(_) => self.hang_up(),
        }
        Ok(())
    }

    /// Awaits either side's hanging up, without reading.
    pub async fn hung_up(&self) -> io::Result<()> {
        // There is no urgent data on these sockets, so only a hang-up counts as priority.
        register(self.socket.as_fd(), Interest::PRIORITY)?.ready(Interest::PRIORITY).await.map(drop)
    }
}

/// Registers a duplicate, since a descriptor can be registered only once.
#[allow(deprecated, reason = "sound for an owned descriptor, and its successor is unsafe")]
fn register(socket: BorrowedFd<'_>, interest: Interest) -> io::Result<AsyncFd<Socket>> {
    AsyncFd::with_interest(socket.try_clone_to_owned()?.into(), interest)
}

pub trait AsyncReader: Sized {
    /// Whether the runtime serves its other I/O while a task yields in a loop.
    const MAY_SPIN: bool;

    fn new(connection: &Connection) -> io::Result<Self>;

    /// One read of the socket.
    async fn receive(&self, buffer: &mut Vec<u8>) -> io::Result<usize>;

    /// Reads one packet, and gives its length. This must be awaited to its end.
    async fn read(
        &self,
        connection: &Connection,
        buffer: &mut Vec<u8>,
        spin: &mut Spin,
    ) -> Result<usize, Error> {
        let (mut end, mut bytes) = (EndOfStream::default(), None);
        loop {
            if let Some(bytes) =
                bytes.map_or_else(|| connection.read_lane(buffer), |it| Ok(Some(it)))?
            {
                spin.end();
                return Ok(bytes);
            }
            match &connection.lane {
                Some(_) if Self::MAY_SPIN && spin.go_on() => tokio::task::yield_now().await,
                Some(lane) if lane.sleep() == Sleep::Refused => {}
                _ => {
                    let read = self.receive(buffer).await;
                    bytes = connection.conclude_read(&mut end, read, buffer)?;
                }
            }
        }
    }
}

pub struct TokioReader(AsyncFd<Socket>);

impl AsyncReader for TokioReader {
    const MAY_SPIN: bool = true;

    fn new(connection: &Connection) -> io::Result<Self> {
        register(connection.socket.as_fd(), Interest::READABLE).map(Self)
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
    const MAY_SPIN: bool = false;

    fn new(connection: &Connection) -> io::Result<Self> {
        let duplicate = || connection.socket.as_fd().try_clone_to_owned();
        let socket = Socket::from(duplicate()?);
        // Some kernels read in a helper thread, where the handshake's time-out would apply.
        socket.set_receive_timeout(None)?;
        let stream = tokio_uring::net::UnixStream::from_std(duplicate()?.into());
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
