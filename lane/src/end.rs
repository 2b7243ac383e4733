//! One process's end of a lane.
//!
//! A sleeping reader is woken by a bell on the connection's socket, which is the caller's to ring.
//! A writer that awaits room is woken through a socket pair of the lane's own, so that another
//! thread or worker than the reading one can wait for that.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use fims_wire::extension::{BELL, Receipts};
use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};
use rustix::thread::{Timespec, nanosleep};

use crate::cursor::{Bell, Bound, Broken};
use crate::memory::{self, Ring};
use crate::reader::{Cut, Packet, Reader};
use crate::writer::{Refusal, Writer};

/// Giving a ring's pages back takes the broker well under a millisecond. If it is stopped just then,
/// the ring counts as full after this many sleeps.
const RELEASE_WAITS_MAX: usize = 1000;
const RELEASE_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000 };

/// Whose end it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// It reads the up ring and writes the down ring.
    Broker,
    /// The reverse.
    Client,
}

/// What had come through the room socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoomBells {
    /// Nothing.
    None,
    /// One bell or more.
    Rung,
    /// Either side has hung up.
    HungUp,
}

/// Threads share each ring under a lock of this process's own.
pub struct End {
    writer: Mutex<Writer>,
    reader: Mutex<Reader>,
    incoming: Ring,
    up: Ring,
    /// How many of [`send`](Self::send)'s writes have made a bell due, and the last that was rung for.
    bells_due: AtomicU64,
    bell_rung: AtomicU64,
    room: OwnedFd,
}

impl End {
    /// Makes a lane. Gives the broker's end, the memory, and the client's room socket.
    pub fn create() -> io::Result<(Self, [OwnedFd; 2])> {
        let file = memory::create()?;
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let end = Self::open(Side::Broker, &file, ours)?;
        end.reader().sleep();
        Ok((end, [file, theirs]))
    }

    /// Maps a lane, and changes nothing in it.
    pub fn open(side: Side, file: &OwnedFd, room: OwnedFd) -> io::Result<Self> {
        let [up, down] = memory::map(file)?;
        let (incoming, outgoing, bound) = match side {
            Side::Broker => (up.clone(), down, Bound::BytesAndFrames),
            Side::Client => (down, up.clone(), Bound::Bytes),
        };
        let reader = Reader::new(incoming.clone()).into();
        let (writer, (bells_due, bell_rung)) =
            (Writer::new(outgoing, bound).into(), Default::default());
        Ok(Self { writer, reader, incoming, up, bells_due, bell_rung, room })
    }

    /// Goes on from where another process has left this end since it was opened.
    pub fn resume(&self) {
        self.writer().resume();
        self.reader().resume();
    }

    /// The same for the outgoing ring alone, unless its lock is taken.
    pub fn try_resume_writer(&self) -> bool {
        self.writer.try_lock().map(|mut writer| writer.resume()).is_some()
    }

    /// Takes the lane out of what `mlockall` has locked.
    pub fn unlock_memory(&self) {
        self.up.unlock();
    }

    /// For a client, before it sends a packet other than a bell on its socket.
    pub fn note_socket_packet(&self) {
        self.up.socket_packets().fetch_add(1, Ordering::AcqRel);
    }

    /// For the broker, or for a client whose packet has not left after all.
    pub fn note_socket_packet_routed(&self) {
        // A loop that a client could keep from ending would stall the broker.
        if self.has_socket_packets() {
            self.up.socket_packets().fetch_sub(1, Ordering::AcqRel);
        }
    }

    /// Whether a frame in the up ring could overtake one on the socket.
    #[inline]
    pub fn has_socket_packets(&self) -> bool {
        self.up.socket_packets().load(Ordering::Acquire) != 0
    }

    /// For the outgoing ring.
    #[inline]
    pub fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock()
    }

    /// For the incoming ring.
    #[inline]
    pub fn reader(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock()
    }

    /// Writes these pieces, which together are this many whole frames, to a ring whose reader may
    /// give its pages back.
    #[inline]
    pub fn send(&self, pieces: &[&[u8]], frames: usize) -> Result<Bell, Refusal> {
        self.send_by(|writer| writer.push(pieces, frames))
    }

    /// The same for one frame, but it leaves [`Refusal::Released`] to a [`send`](Self::send).
    #[inline(always)]
    pub fn send_at_once(&self, pieces: &[&[u8]]) -> Result<Bell, Refusal> {
        let mut writer = self.writer();
        writer.push(pieces, 1)?;
        writer.publish().inspect(|&bell| self.count_due(bell))
    }

    /// `push` is called again if the reader has given the pages back under what it wrote.
    pub(crate) fn send_by(
        &self,
        mut push: impl FnMut(&mut Writer) -> Result<(), Refusal>,
    ) -> Result<Bell, Refusal> {
        let mut writer = self.writer();
        let published = match push(&mut writer).and_then(|()| writer.publish()) {
            Err(Refusal::Released) => send_after_release(&mut writer, push),
            published => published,
        };
        published.inspect(|&bell| self.count_due(bell))
    }

    #[inline(always)]
    fn count_due(&self, bell: Bell) {
        if bell == Bell::Due {
            self.bells_due.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The number of a bell that a [`send`](Self::send) has made due and nobody has rung. Any thread
    /// may ring it, since that sender may have lost its CPU.
    #[inline(always)]
    pub fn owed_bell(&self) -> Option<u64> {
        let due = self.bells_due.load(Ordering::Relaxed);
        (self.bell_rung.load(Ordering::Relaxed) < due).then_some(due)
    }

    /// The [owed bell](Self::owed_bell) with this number has been rung.
    pub fn note_rung(&self, bell: u64) {
        self.bell_rung.fetch_max(bell, Ordering::Relaxed);
    }

    /// What the client has said of its messages. It may have said anything.
    pub fn receipts(&self) -> Receipts {
        let words = self.incoming.receipts().each_ref();
        Receipts::from_words(words.map(|word| word.load(Ordering::Relaxed)))
    }

    /// In the order of [`Receipts::to_words`], for a client whose threads each add to them.
    #[inline]
    pub fn receipt_words(&self) -> &[AtomicU64; 4] {
        self.incoming.receipts()
    }

    /// Takes the next frames, and gives their size, which is 0 if there are none.
    #[inline]
    pub fn read(&self, buffer: &mut [u8], cut: Cut) -> Result<usize, Broken> {
        self.read_packet(buffer, cut).map(|(bytes, _)| bytes)
    }

    /// The same, and gives their number too.
    #[inline]
    pub fn read_packet(&self, buffer: &mut [u8], cut: Cut) -> Result<(usize, usize), Broken> {
        let reader = self.reader();
        let packet = reader.peek(buffer, cut)?;
        if packet.bytes > 0 {
            self.consume(reader, packet)?;
        }
        Ok((packet.bytes, packet.frames))
    }

    #[inline(always)]
    pub(crate) fn consume(
        &self,
        mut reader: MutexGuard<'_, Reader>,
        packet: Packet,
    ) -> Result<(), Broken> {
        if reader.consume(packet)? == Bell::Due {
            drop(reader);
            self.ring_room_bell();
        }
        Ok(())
    }

    /// Wakes the other side's writer.
    fn ring_room_bell(&self) {
        // If the socket is full a bell is waiting anyway, and if it is closed nobody is.
        let sent = net::send(&self.room, BELL, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        if sent.is_err_and(|errno| errno != Errno::AGAIN) {
            self.hang_up();
        }
    }

    /// To wait for room, call this, then [`Writer::want_room`], and then poll the room socket.
    /// Only one may wait at a time.
    pub fn take_room_bells(&self) -> RoomBells {
        match net::recv(&self.room, &mut [0; 256], RecvFlags::DONTWAIT) {
            Ok((1.., _)) => RoomBells::Rung,
            Err(Errno::AGAIN | Errno::INTR) => RoomBells::None,
            Ok(_) | Err(_) => RoomBells::HungUp,
        }
    }

    /// It is readable when the room bell has rung, or either side has hung up.
    pub fn room_socket(&self) -> BorrowedFd<'_> {
        self.room.as_fd()
    }

    /// Ends every wait for room, on both sides.
    pub fn hang_up(&self) {
        // It can only fail by being down already.
        let _ = net::shutdown(&self.room, Shutdown::Both);
    }
}

#[cold]
fn send_after_release(
    writer: &mut Writer,
    mut push: impl FnMut(&mut Writer) -> Result<(), Refusal>,
) -> Result<Bell, Refusal> {
    for _ in 0..RELEASE_WAITS_MAX {
        if !writer.acknowledge_release() {
            // Unlike the C library's sleep, this is no cancellation point.
            let _ = nanosleep(&RELEASE_WAIT);
            continue;
        }
        match push(writer).and_then(|()| writer.publish()) {
            Err(Refusal::Released) => {}
            published => return published,
        }
    }
    Err(Refusal::Full)
}
