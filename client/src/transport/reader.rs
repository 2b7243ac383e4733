//! How a thread waits for packets.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use super::Connection;
use super::end_of_stream::EndOfStream;
use super::socket::Socket;
use super::timer::coarse_part;
use crate::Error;
use crate::deadline::Deadline;
use crate::event_flag::EventFlag;

/// It serves one connection.
#[derive(Debug, Default)]
pub struct Reader {
    busy_poll: Duration,
    /// What the socket was last set to. A repeated time-out then costs no system call.
    socket_timeout: Option<Option<Duration>>,
}

impl Reader {
    pub fn new(busy_poll: Duration) -> Self {
        Self { busy_poll, socket_timeout: None }
    }

    /// Reads one packet, and gives its length. It gives up when `woken` is set, and leaves it so.
    pub fn read(
        &mut self,
        connection: &Connection,
        buffer: &mut [u8],
        deadline: Deadline,
        woken: Option<&EventFlag>,
    ) -> Result<usize, Error> {
        let socket = &connection.socket;
        let (spinning, mut end) = (Deadline::after(self.busy_poll), EndOfStream::default());
        while !woken.is_some_and(EventFlag::is_set) {
            let left = deadline.left();
            let is_spinning = !spinning.has_passed();
            // Sleeping in the read itself takes the fewest calls, but only the socket can end that.
            let sleeps = !is_spinning && woken.is_none() && self.prepare_to_sleep(socket, left)?;
            match socket.receive(buffer, sleeps) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if left == Some(Duration::ZERO) {
                        return Err(Error::TimedOut);
                    } else if is_spinning {
                        // The thread that is to answer may need this core.
                        std::thread::yield_now();
                    } else if !sleeps {
                        socket.wait_until_readable(woken.map(AsFd::as_fd), deadline.left())?;
                    }
                }
                read => {
                    if let Some(bytes) = end.check(read)? {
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
