//! The broker's end of a lane, and where writes to its client go.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::atomic::AtomicCell;
use fims_lane::{Broken, Cut, End, Refusal, RoomBells, Side};
use fims_wire::MESSAGE_BYTES_MAX;

use fims_broker_logic::{self as logic, Packets, Stop, Written};

/// It only moves on in this order, during writes, which the outbox's lock keeps apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Ring,
    /// The client has given the ring back, and what was left there goes to the socket first.
    Leftovers,
    Socket,
}

pub struct Lane {
    end: End,
    /// Kept for a successor.
    memory: OwnedFd,
    output: AtomicCell<Output>,
    is_shut_down: AtomicBool,
}

impl Lane {
    /// Also gives the client's room socket.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let (end, [memory, room]) = End::create()?;
        Ok((Self::new(end, memory), room))
    }

    pub fn inherited(memory: OwnedFd, room: OwnedFd) -> io::Result<Self> {
        Ok(Self::new(End::open(Side::Broker, &memory, room)?, memory))
    }

    fn new(end: End, memory: OwnedFd) -> Self {
        Self { end, memory, output: Output::Ring.into(), is_shut_down: false.into() }
    }

    pub fn memory(&self) -> BorrowedFd<'_> {
        self.memory.as_fd()
    }

    pub fn room_socket(&self) -> BorrowedFd<'_> {
        self.end.room_socket()
    }

    #[inline]
    pub fn output(&self) -> Output {
        self.output.load()
    }

    pub fn shut_down(&self) {
        self.is_shut_down.store(true, Ordering::Relaxed);
        self.shut_down_input();
        self.end.hang_up();
    }

    pub fn shut_down_input(&self) {
        self.end.reader().close();
    }

    pub fn unread_bytes(&self) -> usize {
        self.end.writer().unread_bytes()
    }

    /// Writes to the down ring. Also says whether to ring the client's bell.
    pub fn write(&self, packets: &Packets<'_>) -> (Written, bool) {
        if self.is_shut_down.load(Ordering::Relaxed) {
            return (Written { packets: 0, stop: Some(Stop::Gone) }, false);
        }
        let (mut writer, mut pushed) = (self.end.writer(), 0);
        let refused = packets.iter().zip(packets.frames()).try_for_each(|(pieces, frames)| {
            // An empty one stands for no frame, and is written for the sake of the leftovers.
            if !pieces[0].is_empty() {
                writer.push(pieces, frames as usize)?;
            } else if writer.is_closed() {
                return Err(Refusal::Closed);
            }
            pushed += 1;
            Ok(())
        });
        let (packets, refusal, rings) = match writer.publish() {
            Ok(rings) => (pushed, refused.err(), rings),
            Err(refusal) => (0, Some(refusal), false),
        };
        // Bells are taken here, where a pause keeps a predecessor from taking its successor's.
        let has_hung_up =
            refusal == Some(Refusal::Full) && self.end.take_room_bells() == RoomBells::HungUp;
        let stop = refusal.map(|refusal| match refusal {
            Refusal::Broken(_) => Stop::BadLane,
            // These packets were gathered for the ring, so the socket must wait for the next write.
            _ if writer.is_closed() => {
                self.output.store(Output::Leftovers);
                Stop::Full
            }
            _ if has_hung_up => Stop::Gone,
            _ => Stop::Full,
        });
        (Written { packets, stop }, rings)
    }

    /// Passes on each frame that was left in the down ring, until one is not taken.
    #[cold]
    pub fn move_leftovers(&self, send: impl Fn(&[u8]) -> Result<(), Stop>) -> Result<(), Stop> {
        let mut reader = self.end.writer().take_back().map_err(|_| Stop::BadLane)?;
        let mut buffer = vec![0; reader.unread_bytes().min(MESSAGE_BYTES_MAX)];
        // The client can have cut them into more frames than were written.
        for _ in 0..=fims_lane::FRAMES_MAX {
            let packet = reader.peek(&mut buffer, Cut::Always).map_err(|_| Stop::BadLane)?;
            if packet.bytes == 0 {
                self.output.store(Output::Socket);
                return Ok(());
            }
            send(&buffer[..packet.bytes])
                .map_err(|stop| if stop == Stop::TooLarge { Stop::BadLane } else { stop })?;
            reader.consume(packet).map_err(|_| Stop::BadLane)?;
        }
        Err(Stop::BadLane)
    }

    /// Asks for the room bell, and says whether a write must wait for that.
    pub fn await_room(&self) -> bool {
        self.output() == Output::Ring && !self.end.writer().want_room()
    }
}

impl logic::Lane for Lane {
    fn read(&self, buffer: &mut [u8]) -> Result<usize, Broken> {
        self.end.read(buffer, Cut::Never)
    }

    fn sleep(&self) -> bool {
        self.end.reader().sleep().is_some()
    }

    #[inline]
    fn takes_writes(&self) -> bool {
        self.output() == Output::Ring
    }

    fn has_leftovers(&self) -> bool {
        self.output() != Output::Socket && self.end.writer().is_closed()
    }

    fn resume(&self) {
        self.end.resume();
    }
}
