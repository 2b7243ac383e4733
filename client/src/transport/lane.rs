//! The client's end of a lane. Its socket then carries only bells, and shows that the broker lives.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use fims_lane::{Bell, Cut, End, Refusal, Room, RoomBells, Side, Sleep};
use fims_wire::extension::BELL;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::time::{ClockId, clock_gettime};

use super::frames_in;
use super::socket::{Socket, wait_for};
use crate::Error;
use crate::deadline::Deadline;

pub struct Lane {
    pub end: End,
    /// How many bells have been asked for and not been read.
    bells_due: AtomicI64,
    /// The kernel tick in which the broker was last known to be there.
    seen_at: AtomicI64,
    /// The frames in the last packet that was read.
    pub packet_frames: AtomicUsize,
    /// The messages in the up ring whose loss the program has been told of.
    told_messages: AtomicUsize,
    /// One thread at a time waits for the room bell, or it could take another's.
    room_waiter: Mutex<()>,
    /// A task that takes the room bell tells the others.
    #[cfg(feature = "tokio")]
    pub room_rang: tokio::sync::Notify,
}

impl Lane {
    /// From the descriptors that came with the broker's answer.
    pub fn open(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let missing = |_| io::Error::other("this process has too few descriptors left");
        let [memory, room] = descriptors.try_into().map_err(missing)?;
        Ok(Self {
            end: End::open(Side::Client, &memory, room)?,
            bells_due: 0.into(),
            seen_at: 0.into(),
            packet_frames: 0.into(),
            told_messages: 0.into(),
            room_waiter: Mutex::new(()),
            #[cfg(feature = "tokio")]
            room_rang: Default::default(),
        })
    }

    /// Says whether the frames have left. If not, the ring is full.
    #[inline(always)]
    pub fn send(&self, socket: &Socket, pieces: &[&[u8]], frames: usize) -> Result<bool, Error> {
        let published = self.end.send(pieces, frames);
        let tick = clock_gettime(ClockId::MonotonicCoarse);
        let tick = tick.tv_sec * 1_000_000_000 + tick.tv_nsec as i64;
        match published {
            Ok(Bell::NotDue) if self.seen_at.load(Ordering::Relaxed) == tick => Ok(true),
            _ => self.conclude_send(socket, pieces, published, tick),
        }
    }

    /// A broker that is killed cannot close the ring. So the socket is asked, once in each tick.
    #[cold]
    fn conclude_send(
        &self,
        socket: &Socket,
        pieces: &[&[u8]],
        published: Result<Bell, Refusal>,
        tick: i64,
    ) -> Result<bool, Error> {
        let is_there = match published {
            Ok(Bell::Due) => socket.ring_bell(),
            Ok(Bell::NotDue) | Err(Refusal::Full | Refusal::Released) => !socket.has_hung_up(),
            Err(Refusal::Closed) => false,
            Err(Refusal::Broken(broken)) => {
                log::warn!("closing the connection to the broker: {broken}");
                socket.shut_down();
                false
            }
        };
        if is_there {
            self.seen_at.store(tick, Ordering::Relaxed);
        }
        // A broker that closes the ring reads all that was in it by then.
        match is_there || published.is_ok() && self.end.writer().is_closed() {
            true => Ok(published.is_ok()),
            false => {
                let told = published.map_or(0, |_| {
                    frames_in(&pieces.concat()).filter(|frame| !frame.is_for_broker()).count()
                });
                self.told_messages.fetch_add(told, Ordering::Relaxed);
                Err(Error::Disconnected)
            }
        }
    }

    /// The messages that a broker which has gone left in the ring, though their sends succeeded.
    /// Each is counted once.
    pub fn take_lost(&self) -> usize {
        let untaken = self.end.writer().untaken_messages();
        untaken.saturating_sub(self.told_messages.fetch_max(untaken, Ordering::Relaxed))
    }

    /// It may return early.
    pub fn wait_for_room(&self, deadline: Deadline) -> Result<(), Error> {
        let _waiter = match deadline.left() {
            Some(left) => self.room_waiter.try_lock_for(left),
            None => Some(self.room_waiter.lock()),
        };
        if _waiter.is_some() && !self.has_room(self.end.take_room_bells())? {
            wait_for(self.end.room_socket(), PollFlags::IN, deadline.left())?;
        }
        Ok(())
    }

    /// If not, the room bell will ring. `bells` are those that have just been taken.
    pub fn has_room(&self, bells: RoomBells) -> Result<bool, Error> {
        match self.end.writer().want_room() {
            Room::Awaited if bells == RoomBells::HungUp => Err(Error::Disconnected),
            room => Ok(room == Room::Ready),
        }
    }

    /// Gives the size of the next packet, or 0 if the ring is empty.
    #[inline]
    pub fn read(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        let spoilt = |broken| io::Error::new(io::ErrorKind::InvalidData, broken);
        let (bytes, frames) = self.end.read_packet(buffer, Cut::AtAnswers).map_err(spoilt)?;
        self.packet_frames.store(frames, Ordering::Relaxed);
        Ok(bytes)
    }

    /// Asks for a bell on the socket, unless there is something to read.
    pub fn sleep(&self) -> Sleep {
        let reader = self.end.reader();
        let sleep = reader.sleep();
        self.bells_due.fetch_add((sleep == Sleep::Begun).into(), Ordering::Relaxed);
        sleep
    }

    /// Whether a packet from the socket is a bell, which is then counted as read.
    pub fn hear(&self, packet: &[u8]) -> bool {
        self.bells_due.fetch_sub((packet == BELL).into(), Ordering::Relaxed);
        packet == BELL
    }

    /// Reads the bells that the broker has rung. No other thread may be reading.
    pub fn take_bells(&self, socket: &Socket) {
        let is_unanswered = self.end.reader().is_sleeping();
        let mut packet = [0; BELL.len() + 1];
        // After an error the next read finds the same.
        while self.bells_due.load(Ordering::Relaxed) > is_unanswered.into()
            && socket.receive(&mut packet, false).is_ok_and(|bytes| self.hear(&packet[..bytes]))
        {
        }
    }
}
