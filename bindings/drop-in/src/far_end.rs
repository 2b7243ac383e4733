//! Passing the descriptor's far end to the broker, behind the messages that the client has read.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use fims_client::Error;
use fims_client::cipher::Encryptor;
use fims_os::SendBuffer;
use fims_os::guest::above_standard_streams;
use fims_wire::MESSAGE_BYTES_MAX;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketFlags, SocketType,
};
use rustix::process::{Resource, getrlimit};

use crate::receiving::{NOTICES_PER_LOOK, Receiver};
use crate::report;

const AT_ONCE: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// Messages that the client has read, as packets for the descriptor.
pub(crate) struct Held {
    pub packets: VecDeque<Vec<u8>>,
    /// Programs expect bodies as they are on the bus.
    encryptor: Encryptor,
}

pub(crate) struct FarEnd {
    /// Without reconnection it is closed once it has been passed, so that the program sees the end.
    pub socket: Option<OwnedFd>,
    stage: Stage,
}

enum Stage {
    /// The client's messages are written to it here, as there is no broker that can.
    Forwarding,
    /// The broker awaits it on this channel.
    Due(OwnedFd),
    Passed,
    Ended,
}

impl Held {
    pub fn new(encryptor: Encryptor) -> Self {
        Self { packets: VecDeque::new(), encryptor }
    }

    /// Takes the client's next message, or gives its notice.
    pub fn take_next(&mut self, receiver: &mut Receiver) -> Result<(), Error> {
        let mut packet = Vec::new();
        self.encryptor.append(*receiver.client.receive(Some(Duration::ZERO))?, &mut packet)?;
        self.packets.push_back(packet);
        Ok(())
    }

    fn write_to(&mut self, socket: &OwnedFd) {
        while let Some(packet) = self.packets.front() {
            match net::send(socket, packet, AT_ONCE) {
                Err(Errno::AGAIN) => return,
                Ok(_) | Err(Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED) => {}
                Err(errno) => {
                    let why = format!("a message of {} bytes is lost: {errno}", packet.len());
                    report::refusal("get_socket", why, errno);
                }
            }
            self.packets.pop_front();
        }
    }

    fn to_file(&self) -> io::Result<OwnedFd> {
        // Growing a file past the limit raises SIGXFSZ.
        let bytes = self.packets.iter().map(|packet| packet.len() as u64).sum();
        if getrlimit(Resource::Fsize).current.is_some_and(|bytes_max| bytes_max < bytes) {
            return Err(Errno::FBIG.into());
        }
        let file = memfd_create("fims-held", MemfdFlags::CLOEXEC)?;
        let mut file = File::from(above_standard_streams(file)?);
        self.packets.iter().try_for_each(|packet| file.write_all(packet))?;
        file.rewind().map(|()| file.into())
    }
}

impl FarEnd {
    /// Gives the near end too.
    pub fn open(receiver: &mut Receiver) -> Result<(Self, OwnedFd), Error> {
        let flags = SocketFlags::CLOEXEC;
        let (near, far) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
            .map_err(io::Error::from)?;
        let (near, far) = (above_standard_streams(near)?, above_standard_streams(far)?);
        // As large as the broker's, since programs read until it is empty only once in each loop.
        [&near, &far].into_iter().try_for_each(SendBuffer::enlarge)?;
        let stage = match receiver.client.open_channel() {
            Ok(Some(channel)) => Stage::Due(channel),
            Ok(None) | Err(Error::Disconnected) => Stage::Forwarding,
            Err(_) if receiver.reconnects => Stage::Forwarding,
            Err(error) => return Err(error),
        };
        Ok((Self { socket: Some(far), stage }, near))
    }

    pub fn is_forwarding(&self) -> bool {
        matches!(self.stage, Stage::Forwarding)
    }

    /// Does all that takes no wait, and reports notices. It must be called again while messages are
    /// held, which they are only if the pair is full and no file can be had for them.
    pub fn tend(&mut self, receiver: &mut Receiver, held: &mut Held) -> Result<(), Errno> {
        let mut outcome = Ok(());
        let mut notices = 0..NOTICES_PER_LOOK;
        loop {
            self.socket.iter().for_each(|socket| held.write_to(socket));
            let is_full = self.is_forwarding() && !held.packets.is_empty();
            if is_full || matches!(self.stage, Stage::Ended) {
                break;
            }
            match held.take_next(receiver) {
                Ok(()) => {}
                Err(Error::TimedOut) => break,
                Err(notice) => {
                    outcome = receiver.pass_over(&notice);
                    self.follow(receiver, &notice, outcome.is_ok());
                    if matches!(self.stage, Stage::Passed) && notices.next().is_none() {
                        break;
                    }
                }
            }
        }
        self.pass(held);
        let is_done = matches!(self.stage, Stage::Passed if !receiver.reconnects)
            || matches!(self.stage, Stage::Ended);
        self.socket.take_if(|_| is_done && held.packets.is_empty());
        outcome
    }

    /// Sends on what the program has written, if no broker reads it.
    pub fn forward_written(&self, receiver: &Receiver) {
        let Some(socket) = self.socket.as_ref().filter(|_| self.is_forwarding()) else { return };
        let is_there = || rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0);
        let mut packet = if is_there() { vec![0; MESSAGE_BYTES_MAX] } else { return };
        while let Ok((bytes @ 1.., _)) = net::recv(socket, &mut packet[..], RecvFlags::DONTWAIT) {
            if let Err(error) = receiver.client.send_packet(&packet[..bytes]) {
                report::failure("a write to the descriptor", &error);
            }
        }
    }

    fn follow(&mut self, receiver: &mut Receiver, notice: &Error, goes_on: bool) {
        match notice {
            _ if !goes_on => self.stage = Stage::Ended,
            Error::Disconnected | Error::Reconnected => match receiver.client.open_channel() {
                Ok(Some(channel)) => self.stage = Stage::Due(channel),
                // The notice is of an earlier connection than the one that has been asked.
                Ok(None) if receiver.client.has_channel() => {}
                Ok(None) | Err(_) => self.stage = Stage::Forwarding,
            },
            _ => {}
        }
    }

    fn pass(&mut self, held: &mut Held) {
        let (Stage::Due(channel), Some(socket)) = (&self.stage, &self.socket) else { return };
        let Ok(file) = (!held.packets.is_empty()).then(|| held.to_file()).transpose() else {
            return;
        };
        let passed: Vec<_> = [socket].into_iter().chain(&file).map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&passed));
        // After a failure the next call tries again, or finds that the broker has gone.
        if net::sendmsg(channel, &[IoSlice::new(&[0])], &mut control, AT_ONCE).is_ok() {
            held.packets.clear();
            self.stage = Stage::Passed;
        }
    }
}
