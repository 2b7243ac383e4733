//! The client's end of a lane. Its socket then carries only bells, and shows that the broker lives.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use fims_lane::{Cut, End, Refusal, Room, RoomBells, Side, Sleep};
use fims_os::guest::{forks, may_lock_little_memory};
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
    pub memory: OwnedFd,
    /// The generation of the process that writes the up ring.
    writer_generation: AtomicUsize,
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
        let end = End::open(Side::Client, &memory, room)?;
        if may_lock_little_memory() {
            end.unlock_memory();
        }
        Ok(Self {
            end,
            memory,
            writer_generation: forks::generation().into(),
            bells_due: 0.into(),
            seen_at: 0.into(),
            packet_frames: 0.into(),
            told_messages: 0.into(),
            room_waiter: Mutex::new(()),
            #[cfg(feature = "tokio")]
            room_rang: Default::default(),
        })
    }

    #[inline(always)]
    pub fn has_ring(&self) -> bool {
        self.writer_generation.load(Ordering::Acquire) == forks::generation()
    }

    /// For a forked child that is the only user. It fails if another thread was sending at the fork.
    pub fn take_ring(&self) -> bool {
        let is_taken = !self.room_waiter.is_locked() && self.end.try_resume_writer();
        if is_taken {
            self.writer_generation.store(forks::generation(), Ordering::Release);
        }
        is_taken
    }

    /// Whether a send must take the socket for now.
    #[inline(always)]
    pub fn is_bypassed(&self) -> bool {
        !self.has_ring() || self.end.has_socket_packets()
    }

    /// Keeps later sends behind the packet that `send` puts on the socket.
    pub fn count_on_socket(
        &self,
        send: impl FnOnce() -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        self.end.note_socket_packet();
        let sent = send();
        if !matches!(sent, Ok(true)) {
            self.end.note_socket_packet_routed();
        }
        sent
    }

    /// Says whether the frames have left. If not, the ring is full.
    pub fn send(&self, socket: &Socket, pieces: &[&[u8]], frames: usize) -> Result<bool, Error> {
        let messages = || frames_in(&pieces.concat()).filter(|it| !it.is_for_broker()).count();
        self.follow_send(socket, self.end.send(pieces, frames).map(drop), messages)
    }

    /// The same for one message, which may also need a [`send`](Self::send) for another reason.
    #[inline(always)]
    pub fn send_at_once(&self, socket: &Socket, pieces: &[&[u8]]) -> Result<bool, Error> {
        self.follow_send(socket, self.end.send_at_once(pieces).map(drop), || 1)
    }

    /// The same for one message whose body is built in the ring.
    pub fn send_built(
        &self,
        socket: &Socket,
        head: [&[u8]; 6],
        body: (usize, impl FnMut(&mut [u8]) -> usize),
    ) -> Result<bool, Error> {
        self.follow_send(socket, self.end.send_built(head, body).map(drop), || 1)
    }

    #[inline(always)]
    fn follow_send(
        &self,
        socket: &Socket,
        published: Result<(), Refusal>,
        messages: impl FnOnce() -> usize,
    ) -> Result<bool, Error> {
        let tick = clock_gettime(ClockId::MonotonicCoarse);
        let tick = tick.tv_sec * 1_000_000_000 + tick.tv_nsec as i64;
        match published {
            Ok(())
                if self.seen_at.load(Ordering::Relaxed) == tick
                    && self.end.owed_bell().is_none() =>
            {
                Ok(true)
            }
            _ => self.conclude_send(socket, messages, published, tick),
        }
    }

    /// A broker that is killed cannot close the ring. So the socket is asked, once in each tick.
    #[cold]
    fn conclude_send(
        &self,
        socket: &Socket,
        messages: impl FnOnce() -> usize,
        published: Result<(), Refusal>,
        tick: i64,
    ) -> Result<bool, Error> {
        let is_there = match published {
            Ok(()) | Err(Refusal::Full | Refusal::Released) => match self.end.owed_bell() {
                Some(bell) => socket
                    .ring_bell()
                    .map(|is_rung| is_rung.then(|| self.end.note_rung(bell)))
                    .is_ok(),
                None => !socket.has_hung_up(),
            },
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
                self.told_messages
                    .fetch_add(published.map_or(0, |()| messages()), Ordering::Relaxed);
                Err(Error::Disconnected)
            }
        }
    }

    /// The messages that a broker which has gone left in the ring, though their sends succeeded.
    /// Each is counted once.
    pub fn take_lost(&self) -> usize {
        let untaken = self.untaken_messages();
        untaken.saturating_sub(self.told_messages.fetch_max(untaken, Ordering::Relaxed))
    }

    /// Only the process that writes the ring can tell.
    pub fn untaken_messages(&self) -> usize {
        if self.has_ring() { self.end.writer().untaken_messages() } else { 0 }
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

#[cfg(test)]
mod tests {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

    use super::*;

    #[test]
    fn a_later_sender_rings_the_bell_that_a_preempted_one_owes() {
        let (_broker, descriptors) = End::create().unwrap();
        let lane = Lane::open(descriptors.into()).unwrap();
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        let (ours, theirs) = (Socket::from(ours), Socket::from(theirs));
        lane.end.send(&[&[0; 12]], 1).unwrap();
        for _ in 0..3 {
            assert!(lane.send(&ours, &[&[0; 12]], 1).unwrap());
            assert_eq!(theirs.unread_bytes(), BELL.len());
        }
    }
}
