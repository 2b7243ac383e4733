//! The broker's end of a lane.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use fims_broker_logic::{self as logic, Forwarded, LaneState, Packets, Rings, Stop, Written};
use fims_lane::{Bell, Cut, End, Refusal, RoomBells, Side, Sleep};
use fims_wire::extension::Receipts;

/// What a lane keeps when it has given its pages back, with pages of any size.
const RESIDENT_BYTES_KEPT: u64 = 3 * 64 * 1024;

pub struct Lane {
    pub end: End,
    /// Kept for a successor.
    memory: OwnedFd,
    is_shut_down: AtomicBool,
}

impl Lane {
    /// Also gives the client's room socket.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let (end, [memory, room]) = End::create()?;
        Ok((Self { end, memory, is_shut_down: false.into() }, room))
    }

    pub fn inherited(memory: OwnedFd, room: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            end: End::open(Side::Broker, &memory, room)?,
            memory,
            is_shut_down: false.into(),
        })
    }

    pub fn memory(&self) -> BorrowedFd<'_> {
        self.memory.as_fd()
    }

    pub fn shut_down(&self) {
        self.is_shut_down.store(true, Ordering::Relaxed);
        self.end.reader().close();
        self.end.hang_up();
    }

    /// Writes another lane's next frame to the down ring. The bell is the client's.
    pub fn forward_from(&self, from: &Self, head: &[u8]) -> Option<(Bell, Forwarded)> {
        let is_open = !self.is_shut_down.load(Ordering::Relaxed);
        let (bell, taken) = is_open.then(|| from.end.forward(head, &self.end))??;
        Some((bell, taken.map_err(Into::into)))
    }

    /// Writes to the down ring. The bell is the client's.
    pub fn write(&self, packets: &Packets<'_>) -> (Written, Bell) {
        if self.is_shut_down.load(Ordering::Relaxed) {
            return (Written { packets: 0, stop: Some(Stop::Gone) }, Bell::NotDue);
        }
        let (mut writer, mut pushed) = (self.end.writer(), 0);
        let refused = packets.iter().zip(packets.frames()).try_for_each(|(pieces, frames)| {
            writer.push(pieces, frames as usize).map(|()| pushed += 1)
        });
        let (packets, refusal, bell) = match writer.publish() {
            Ok(bell) => (pushed, refused.err(), bell),
            Err(refusal) => (0, Some(refusal), Bell::NotDue),
        };
        let stop = refusal.map(|refusal| match refusal {
            // Only the broker may close a ring, or release another's.
            Refusal::Broken(_) | Refusal::Closed | Refusal::Released => Stop::BadLane,
            // Bells are taken here, where a pause keeps a predecessor from taking its successor's.
            Refusal::Full if self.end.take_room_bells() == RoomBells::HungUp => Stop::Gone,
            Refusal::Full => Stop::Full,
        });
        (Written { packets, stop }, bell)
    }
}

impl logic::Lane for Lane {
    fn read(&self, buffer: &mut [u8]) -> Result<usize, Box<dyn std::error::Error>> {
        Ok(self.end.read(buffer, Cut::Never)?)
    }

    fn peek_head(&self, buffer: &mut [u8]) -> Option<usize> {
        self.end.peek_head(buffer)
    }

    fn sleep(&self) -> LaneState {
        match self.end.reader().sleep() {
            Sleep::Refused => LaneState::Awake,
            Sleep::Begun | Sleep::Continued => LaneState::Asleep,
        }
    }

    #[inline]
    fn gather_bytes_max(&self) -> usize {
        fims_lane::GATHER_BYTES_MAX
    }

    fn resume(&self) {
        self.end.resume();
    }

    fn receipts(&self) -> Receipts {
        self.end.receipts()
    }

    fn note_socket_packet_routed(&self) {
        self.end.note_socket_packet_routed();
    }

    fn has_user(&self) -> bool {
        fims_os::users::any(&self.memory).is_some()
    }

    fn position(&self) -> [u64; 2] {
        let read = self.end.reader().position();
        [read, self.end.writer().position()]
    }

    fn has_spare_pages(&self) -> bool {
        rustix::fs::fstat(&self.memory)
            .is_ok_and(|file| file.st_blocks as u64 * 512 > RESIDENT_BYTES_KEPT)
    }

    fn release_pages(&self, rings: Rings) {
        self.end.writer().release_pages();
        if rings == Rings::Both {
            self.end.reader().release_pages();
        }
    }
}
