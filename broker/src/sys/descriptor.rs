//! A client's descriptor: the far end of a socket pair whose other end its program reads.
//!
//! The client's packet is only ever peeked at, so what it has passed stays in the channel, and a
//! successor needs nothing but that. The far end is never shut down, since the client may pass it to
//! the next broker too. So each wait is for an epoll set that also shows the connection's end.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use fims_os::SendBuffer;
use fims_wire::{Dialect, Frame, MESSAGE_BYTES_MAX};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, SeekFrom};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags,
    SocketAddrAny, SocketType, sockopt,
};

use super::host;

/// What one turn writes of the frames that the client has given back.
const RETURNED_FRAMES_MAX: usize = 256;

pub struct Descriptor {
    channel: OwnedFd,
    passed: OnceLock<Passed>,
    /// Readable when there is a packet, and when there is room.
    input: OwnedFd,
    room: OwnedFd,
}

struct Passed {
    far_end: OwnedFd,
    /// The frames that did not fit there, from the file's position on.
    returned: Option<OwnedFd>,
}

impl Descriptor {
    /// Also gives the client's end of the channel.
    pub fn create(socket: BorrowedFd<'_>) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = host::packet_pair()?;
        rustix::io::ioctl_fionbio(&theirs, false)?;
        Ok((Self::open(socket, ours)?, theirs))
    }

    pub fn open(socket: BorrowedFd<'_>, channel: OwnedFd) -> io::Result<Self> {
        let watch = || {
            let set = epoll::create(CreateFlags::CLOEXEC)?;
            epoll::add(&set, socket, EventData::new_u64(0), EventFlags::HUP)?;
            epoll::add(&set, &channel, EventData::new_u64(0), EventFlags::IN).map(|()| set)
        };
        Ok(Self { input: watch()?, room: watch()?, passed: OnceLock::new(), channel })
    }

    pub fn channel(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    pub fn input_events(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    pub fn room_events(&self) -> BorrowedFd<'_> {
        self.room.as_fd()
    }

    /// It fails with `AGAIN` until the client has passed one.
    #[inline]
    pub fn far_end(&self) -> Result<BorrowedFd<'_>, Errno> {
        self.passed().map(|passed| passed.far_end.as_fd())
    }

    /// Writes what the client has given back. It fails with `AGAIN` until all that is done.
    pub fn write_returned(&self) -> Result<(), Errno> {
        let Passed { far_end, returned: Some(file) } = self.passed()? else { return Ok(()) };
        let (mut packet, mut position) = (Vec::new(), fs::tell(file)?);
        for _ in 0..RETURNED_FRAMES_MAX {
            let mut header = [0; Dialect::Long.header_bytes()];
            if rustix::io::pread(file, &mut header, position)? == 0 {
                // The channel keeps the file, but need not keep its pages.
                return fs::ftruncate(file, 0).or(Ok(()));
            }
            let [strings @ .., _, _, _, b0, b1, b2, b3] = header;
            let bytes = strings.into_iter().map(usize::from).sum::<usize>() + header.len();
            let bytes = bytes + u32::from_le_bytes([b0, b1, b2, b3]) as usize;
            packet.resize(bytes.min(MESSAGE_BYTES_MAX), 0);
            let read = rustix::io::pread(file, &mut packet[..], position)?;
            Frame::parse(&packet[..read], Dialect::Long).map_err(|_| Errno::BADMSG)?;
            net::send(far_end, &packet, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
            position = fs::seek(file, SeekFrom::Start(position + bytes as u64))?;
        }
        Err(Errno::AGAIN)
    }

    /// Gives the size of the program's next packet. It fails with `PIPE` once that has closed its end.
    pub fn read(&self, buffer: &mut [u8]) -> Result<usize, Errno> {
        let far_end = self.far_end()?;
        let (bytes, _) = net::recv(far_end, buffer, RecvFlags::DONTWAIT)?;
        let mut polled = [PollFd::new(&far_end, PollFlags::RDHUP)];
        if bytes > 0 || poll(&mut polled, Some(&Timespec::default()))? == 0 {
            return Ok(bytes);
        }
        // The kernel can report the end just as the last packets arrive.
        Err(if rustix::io::ioctl_fionread(far_end)? > 0 { Errno::INTR } else { Errno::PIPE })
    }

    #[inline]
    fn passed(&self) -> Result<&Passed, Errno> {
        self.passed.get().map_or_else(|| self.take_passed(), Ok)
    }

    #[cold]
    fn take_passed(&self) -> Result<&Passed, Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(&self.channel, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
        let Some(RecvAncillaryMessage::ScmRights(mut passed)) = control.drain().next() else {
            return Err(Errno::BADF);
        };
        let (far_end, returned) = (passed.next().ok_or(Errno::BADF)?, passed.next());
        check_pair(&far_end)?;
        // Only a file in memory has seals, and reading it never waits.
        returned.as_ref().map(fs::fcntl_get_seals).transpose()?;
        SendBuffer::enlarge(&far_end).map_err(|_| Errno::NOBUFS)?;
        // Two workers can come here at once, and one of them watches it.
        let is_first = self.passed.set(Passed { far_end, returned }).is_ok();
        let passed = self.passed.wait();
        for (set, event) in [(&self.input, EventFlags::IN), (&self.room, EventFlags::OUT)] {
            if is_first {
                epoll::add(set, &passed.far_end, EventData::new_u64(0), event)?;
                epoll::delete(set, &self.channel)?;
            }
        }
        Ok(passed)
    }
}

/// The broker must not be made to write to some service's socket.
fn check_pair(socket: &OwnedFd) -> Result<(), Errno> {
    let names = [net::getsockname(socket)?, net::getpeername(socket)?.ok_or(Errno::NOTCONN)?];
    let is_unnamed = |name: SocketAddrAny| {
        name.address_family() == AddressFamily::UNIX
            && name.addr_len() as usize == size_of::<libc::sa_family_t>()
    };
    let is_pair =
        sockopt::socket_type(socket)? == SocketType::SEQPACKET && names.into_iter().all(is_unnamed);
    is_pair.then_some(()).ok_or(Errno::PROTOTYPE)
}
