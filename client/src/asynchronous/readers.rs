//! The two ways to wait for a packet, which are all that the runtimes differ in.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{RecvFlags, recv};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::line::Link;

pub trait Reader: Sized {
    fn attach(link: &Link) -> io::Result<Self>;

    /// Reads one packet, and gives its length. This must be awaited to its end.
    async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize>;
}

pub fn read_now(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(recv(socket, buffer, RecvFlags::DONTWAIT)?.0)
}

pub struct Polled(AsyncFd<OwnedFd>);

impl Reader for Polled {
    fn attach(link: &Link) -> io::Result<Self> {
        super::watch(link, Interest::READABLE).map(Self)
    }

    async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        self.0.async_io(Interest::READABLE, |socket| read_now(socket, buffer)).await
    }
}

/// `tokio-uring` has no type for packet sockets, but a read on its stream is a plain `read`.
#[cfg(feature = "tokio-uring")]
pub struct Ring {
    stream: tokio_uring::net::UnixStream,
    socket: OwnedFd,
}

#[cfg(feature = "tokio-uring")]
impl Reader for Ring {
    fn attach(link: &Link) -> io::Result<Self> {
        let socket = link.as_fd().try_clone_to_owned()?;
        // Some kernels read in a helper thread, where the handshake's time-out would apply.
        rustix::net::sockopt::set_socket_timeout(
            &socket,
            rustix::net::sockopt::Timeout::Recv,
            None,
        )?;
        Ok(Self {
            stream: tokio_uring::net::UnixStream::from_std(socket.try_clone()?.into()),
            socket,
        })
    }

    async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        // The ring takes a trip round the runtime for each read, so a burst is taken directly.
        match read_now(&self.socket, buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let outcome;
                (outcome, *buffer) = self.stream.read(std::mem::take(buffer)).await;
                outcome
            }
            outcome => outcome,
        }
    }
}
