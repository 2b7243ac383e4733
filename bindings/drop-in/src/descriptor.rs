//! The descriptor that `get_socket()` gives, and reading messages from it.
//!
//! It is one end of a socket pair whose far end the broker writes to. A server that cannot do that
//! sends no notices either, so its own socket is the descriptor, as on the original.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use fims_client::cipher::{Decryptor, Scheme};
use fims_client::{Error, Features, Frame, Sender};
use fims_lane::Spin;
use fims_os::guest::{self, Buffer, Entry, forks};
use fims_wire::{BROKER_NAME, Dialect, MESSAGE_BYTES_MAX, uri};
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_timeout};
use rustix::net::{self, RecvFlags, Shutdown};

use crate::receiving::{Deadline, ENDED, TIMED_OUT, Wait};
use crate::report;

pub(crate) struct Descriptor {
    pub socket: Arc<OwnedFd>,
    /// Whether it is the server's own socket.
    pub is_direct: bool,
    input: Mutex<Input>,
    /// For the frames that the program reads itself.
    pub opener: Mutex<BodyOpener>,
    forks_before: usize,
}

pub(crate) struct Input {
    packet: Buffer,
    opener: BodyOpener,
    spin: Spin,
}

/// Opens bodies as the client does, and so refuses a command that the client has accepted before.
pub(crate) struct BodyOpener {
    decryptor: Decryptor,
    /// The broker cannot seal its presence, and lets no client send there.
    trusts_presence: bool,
}

impl BodyOpener {
    fn new(sender: &Sender) -> Self {
        let trusts_presence = matches!(sender.scheme(), Scheme::Sealed(_))
            && sender.features().contains(Features::PRESENCE);
        Self { decryptor: sender.decryptor(), trusts_presence }
    }

    #[inline]
    pub fn open<'a>(&'a mut self, frame: Frame<'a>) -> Result<Frame<'a>, Error> {
        let is_presence = || frame.process_name == BROKER_NAME && uri::is_reserved(frame.uri);
        if self.decryptor.is_plain() || self.trusts_presence && is_presence() {
            return Ok(frame);
        }
        Ok(Frame { body: self.decryptor.decrypt(frame)?, ..frame })
    }
}

impl Descriptor {
    /// With a `predecessor` it takes that one's number and settings, which the program relies on.
    pub fn new(
        socket: OwnedFd,
        is_direct: bool,
        sender: &Sender,
        predecessor: Option<&Self>,
    ) -> io::Result<Self> {
        let timeout = predecessor.map(|old| socket_timeout(old, Timeout::Recv)).transpose()?;
        set_socket_timeout(&socket, Timeout::Recv, timeout.flatten())?;
        let socket = match predecessor {
            Some(old) => {
                fcntl_setfl(&socket, fcntl_getfl(old)?)?;
                guest::replace_file(&old.socket, socket.as_fd())?;
                old.socket.clone()
            }
            None => socket.into(),
        };
        let (packet, opener) = (Buffer::new(MESSAGE_BYTES_MAX), BodyOpener::new(sender));
        Ok(Self {
            socket,
            is_direct,
            input: Mutex::new(Input { packet, opener, spin: Spin::default() }),
            opener: Mutex::new(BodyOpener::new(sender)),
            forks_before: forks::count(),
        })
    }

    /// Lends the next message to `take`. One that is there already costs one system call. `held`
    /// gives any that must come first.
    #[inline]
    pub fn receive<T>(
        &self,
        wait: &mut Wait,
        held: impl Fn() -> Option<Vec<u8>>,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        let (mut step_end, mut ends_seen) = (None, 0);
        let mut input = self.lock_input();
        loop {
            let (Input { packet, opener, spin }, held) = (&mut *input, held());
            let read = match &held {
                Some(held) => Ok(&held[..]),
                None => net::recv(self, &mut packet[..], RecvFlags::DONTWAIT)
                    .map(|(bytes, _)| &packet[..bytes]),
            };
            match read {
                // The kernel can report a reset, and the end, once each ahead of the last packet.
                Ok([]) | Err(Errno::CONNRESET) if ends_seen < 2 => ends_seen += 1,
                Ok(packet @ [_, ..]) => {
                    spin.end();
                    let frame = Frame::parse(packet, Dialect::Long).map_err(Error::from);
                    match frame.and_then(|frame| opener.open(frame)) {
                        // The answer to a `Subscribe` that has given up.
                        Ok(Frame { method: [], .. }) => {}
                        Ok(frame) => return Ok(take(&frame)),
                        Err(error) => report::notice(&error),
                    }
                }
                Err(Errno::AGAIN) => {
                    self.adopt_settings(wait)?;
                    let end = *step_end.get_or_insert_with(|| wait.step_end());
                    let left = end.map(|end| end.saturating_duration_since(Instant::now()));
                    if left.is_some_and(|left| left.is_zero()) {
                        spin.give_up();
                        return Err(wait.end_step());
                    } else if !spin.go_on() {
                        drop(input);
                        let left = left.and_then(|left| left.try_into().ok());
                        // Whatever ends it, the next read finds out.
                        let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], left.as_ref());
                        input = self.lock_input();
                    }
                }
                Ok([]) | Err(_) => return Err(ENDED),
            }
        }
    }

    /// No receive reads while this is held.
    #[inline]
    pub fn lock_input(&self) -> MutexGuard<'_, Input> {
        self.input.try_lock().unwrap_or_else(|| {
            let _entry = Entry::begin();
            self.input.lock()
        })
    }

    pub fn is_locked(&self) -> bool {
        self.input.is_locked() || self.opener.is_locked()
    }

    /// Ends the reads of other threads, unless another process may be reading too.
    pub fn shut_down(&self) {
        if self.forks_before == forks::count() && !self.is_direct {
            // It can only fail by being down already.
            let _ = net::shutdown(self, Shutdown::Both);
        }
    }

    fn adopt_settings(&self, wait: &mut Wait) -> Result<(), Errno> {
        if let Deadline::OfDescriptor = wait.deadline {
            if fcntl_getfl(self)?.contains(OFlags::NONBLOCK) {
                return Err(TIMED_OUT);
            }
            wait.deadline =
                socket_timeout(self, Timeout::Recv)?.map_or(Deadline::Never, Deadline::After);
        }
        Ok(())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
