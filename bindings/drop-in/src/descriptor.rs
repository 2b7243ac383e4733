//! The descriptor that `get_socket()` gives: one end of a socket pair, to which a thread forwards
//! each message as a packet.
//!
//! The broker's own socket would not do. Notices and the answers to `Subscribe` come on it among the
//! messages, where the program would read them. It lacks what the client has already read, and it
//! ends when the broker does.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Instant;

use fims_client::cipher::{Decryptor, Encryptor, Scheme};
use fims_client::{Error, Frame};
use fims_os::SendBuffer;
use fims_wire::{Dialect, MESSAGE_BYTES_MAX};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvFlags, SendFlags, Shutdown, SocketFlags,
    SocketType,
};

use crate::receiving::{Deadline, ENDED, Receiver, TIMED_OUT};
use crate::report;

pub struct Descriptor {
    socket: OwnedFd,
    /// A packet, and what decrypts it.
    input: Mutex<(Vec<u8>, Decryptor)>,
    forwarder: Option<JoinHandle<()>>,
    has_forwarded_all: Arc<AtomicBool>,
    /// A forked child shares the socket, and does not have the thread.
    pid: u32,
}

impl Descriptor {
    /// The thread takes the receiver as soon as no call is using it.
    pub fn open(receiver: Arc<Mutex<Option<Receiver>>>, scheme: &Scheme) -> io::Result<Self> {
        let (socket, far_end) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        // As large as the broker's, since programs read until it is empty only once in each loop.
        SendBuffer::enlarge(&far_end)?;
        let has_forwarded_all = Arc::new(AtomicBool::new(false));
        let (encryptor, is_done) = (scheme.encryptor(), has_forwarded_all.clone());
        let forwarder =
            std::thread::Builder::new().name("fims-forward".into()).spawn(move || {
                let receiver = receiver.lock().take();
                receiver.into_iter().for_each(|receiver| forward(receiver, &encryptor, &far_end));
                is_done.store(true, Ordering::SeqCst);
            })?;
        Ok(Self {
            socket,
            input: Mutex::new((vec![0; MESSAGE_BYTES_MAX], scheme.decryptor())),
            forwarder: Some(forwarder),
            has_forwarded_all,
            pid: std::process::id(),
        })
    }

    /// Lends the next message to `take`.
    pub fn receive<T>(
        &self,
        mut deadline: Deadline,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        loop {
            let mut input = self.input.lock();
            let (packet, decryptor) = &mut *input;
            match read_packet(self.as_fd(), &mut [IoSliceMut::new(packet)], RecvFlags::DONTWAIT) {
                Ok(bytes) => match open(&packet[..bytes.min(packet.len())], decryptor) {
                    Ok(frame) => return Ok(take(&frame)),
                    Err(error) => report::notice(&error),
                },
                Err(Errno::AGAIN) => {
                    drop(input);
                    self.wait_for_packet(&mut deadline)?;
                }
                Err(_) => return Err(ENDED),
            }
        }
    }

    /// Whether the connection has ended, and the program has read all that came before.
    pub fn is_at_end(&self) -> bool {
        self.has_forwarded_all.load(Ordering::SeqCst) && ioctl_fionread(self).unwrap_or(0) == 0
    }

    /// Ends the waits of those who read, and of the forwarder.
    pub fn shut_down(&self) {
        if self.pid == std::process::id() {
            // It can only fail by being down already.
            let _ = net::shutdown(self, Shutdown::Both);
        }
    }

    /// It may return early.
    fn wait_for_packet(&self, deadline: &mut Deadline) -> Result<(), Errno> {
        if let Deadline::OfDescriptor = deadline {
            if fcntl_getfl(self)?.contains(OFlags::NONBLOCK) {
                return Err(TIMED_OUT);
            }
            *deadline =
                socket_timeout(self, Timeout::Recv)?.map_or(Deadline::Never, Deadline::After);
        }
        let left = deadline.instant().map(|end| end.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| left.try_into().ok());
        match poll(&mut [PollFd::new(self, PollFlags::IN)], left.as_ref()) {
            Ok(0) => Err(TIMED_OUT),
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The client must have been closed, or the forwarder would go on waiting for it.
impl Drop for Descriptor {
    fn drop(&mut self) {
        self.shut_down();
        match self.forwarder.take() {
            Some(forwarder) if self.pid == std::process::id() => drop(forwarder.join()),
            forwarder => std::mem::forget(forwarder),
        }
    }
}

/// Gives the packet's whole size, also if it did not fit.
pub fn read_packet(
    socket: BorrowedFd<'_>,
    buffers: &mut [IoSliceMut<'_>],
    flags: RecvFlags,
) -> Result<usize, Errno> {
    // The kernel can report the end ahead of the last packet, but only once.
    for _ in 0..2 {
        let control = &mut RecvAncillaryBuffer::default();
        if let bytes @ 1.. = net::recvmsg(socket, buffers, control, flags | RecvFlags::TRUNC)?.bytes
        {
            return Ok(bytes);
        }
    }
    Err(ENDED)
}

fn open<'a>(packet: &'a [u8], decryptor: &'a mut Decryptor) -> Result<Frame<'a>, Error> {
    let frame = Frame::parse(packet, Dialect::Long)?;
    Ok(Frame { body: decryptor.decrypt(frame)?, ..frame })
}

/// Programs expect bodies as they are on the bus, so those are encrypted again. One that the key
/// does not open has been kept back by then, since `decrypt_buf` could only show it as no body.
fn forward(mut receiver: Receiver, encryptor: &Encryptor, socket: &OwnedFd) {
    let mut packet = Vec::new();
    while let Ok(encoded) =
        receiver.receive(Deadline::Never, |frame| encryptor.append(*frame, &mut packet))
    {
        match encoded.map(|()| retry_on_intr(|| net::send(socket, &packet, SendFlags::NOSIGNAL))) {
            Ok(Ok(_)) => {}
            Ok(Err(Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED)) => return,
            Ok(Err(errno)) => {
                let why = format!("a message of {} bytes is lost: {errno}", packet.len());
                report::refusal("get_socket", why, errno);
            }
            Err(error) => report::notice(&error),
        }
        packet.clear();
    }
}
