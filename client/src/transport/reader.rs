//! How a thread waits for packets.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use fims_lane::{Sleep, Spin};

use super::Connection;
use super::end_of_stream::EndOfStream;
use super::socket::Socket;
use super::timer::coarse_part;
use crate::Error;
use crate::deadline::Deadline;
use crate::event_flag::EventFlag;

/// Only the socket shows the end of a connection, so a long poll of a lane must read that too.
const LOOKS_PER_SOCKET_READ: u64 = 64;

/// A yield takes as long as a broker's turn, and a message that comes meanwhile waits. These take two
/// microseconds or so, which is all that they can cost a peer on the same core.
const LOOKS_PER_YIELD: usize = 64;

/// It serves one connection.
#[derive(Debug, Default)]
pub struct Reader {
    busy_poll: Duration,
    /// What the socket was last set to. A repeated time-out then costs no system call.
    socket_timeout: Option<Option<Duration>>,
    spin: Spin,
    /// Whether a signal may end a read as its deadline does.
    stops_at_signals: bool,
    /// If this is there, it gets the descriptors that come with a packet.
    pub descriptors: Option<Vec<OwnedFd>>,
}

impl Reader {
    pub fn new(busy_poll: Duration, stops_at_signals: bool) -> Self {
        Self { busy_poll, stops_at_signals, ..Self::default() }
    }

    /// Reads one packet, and gives its length. It gives up when `woken` is set, and leaves it so.
    pub fn read(
        &mut self,
        connection: &Connection,
        buffer: &mut [u8],
        deadline: Deadline,
        woken: Option<&EventFlag>,
    ) -> Result<usize, Error> {
        let outcome = self.wait_and_read(connection, buffer, deadline, woken);
        match outcome {
            Ok(_) => self.spin.end(),
            Err(_) => self.spin.give_up(),
        }
        outcome
    }

    fn wait_and_read(
        &mut self,
        connection: &Connection,
        buffer: &mut [u8],
        deadline: Deadline,
        woken: Option<&EventFlag>,
    ) -> Result<usize, Error> {
        let socket = &connection.socket;
        let (spinning, mut end) = (Deadline::after(self.busy_poll), EndOfStream::default());
        let mut looks = 0u64;
        while !woken.is_some_and(EventFlag::is_set) {
            if let Some(bytes) = connection.read_lane(buffer)? {
                return Ok(bytes);
            }
            let left = deadline.left();
            let (is_late, is_spinning) = (left == Some(Duration::ZERO), !spinning.has_passed());
            looks += 1;
            match connection.lane.as_ref().filter(|_| !is_late) {
                Some(lane) if is_spinning && !looks.is_multiple_of(LOOKS_PER_SOCKET_READ) => {
                    let is_empty = |_| {
                        std::hint::spin_loop();
                        lane.end.reader().is_empty()
                    };
                    if (0..LOOKS_PER_YIELD).all(is_empty) {
                        std::thread::yield_now();
                    }
                    continue;
                }
                Some(lane)
                    if !is_spinning && (self.spin.go_on() || lane.sleep() == Sleep::Refused) =>
                {
                    continue;
                }
                _ => {}
            }
            // Sleeping in the read itself takes the fewest calls, but only the socket can end that.
            let sleeps = !is_spinning && woken.is_none() && self.prepare_to_sleep(socket, left)?;
            let read = match &mut self.descriptors {
                Some(descriptors) => socket.receive_with(buffer, sleeps, descriptors),
                None => socket.receive(buffer, sleeps),
            };
            match read {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if is_late {
                        return Err(Error::TimedOut);
                    } else if is_spinning {
                        // The thread that is to answer may need this core.
                        std::thread::yield_now();
                    } else if !sleeps {
                        socket.wait_until_readable(woken.map(AsFd::as_fd), deadline.left())?;
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted && self.stops_at_signals => {
                    return Err(Error::TimedOut);
                }
                read => {
                    if let Some(bytes) = connection.conclude_read(&mut end, read, buffer)? {
                        return Ok(bytes);
                    }
                }
            }
        }
        Err(Error::Woken)
    }

    /// Sets the socket's time-out, unless too little time is left to trust it.
    fn prepare_to_sleep(&mut self, socket: &Socket, left: Option<Duration>) -> io::Result<bool> {
        let timeout = match left.map(coarse_part) {
            Some(None) => return Ok(false),
            part => part.flatten(),
        };
        if self.socket_timeout != Some(timeout) {
            socket.set_receive_timeout(timeout)?;
            self.socket_timeout = Some(timeout);
        }
        Ok(true)
    }
}
