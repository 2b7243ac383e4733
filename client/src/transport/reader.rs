//! How a thread waits for packets.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::Connection;
use super::end_of_stream::EndOfStream;
use super::socket::Socket;
use crate::Error;
use crate::deadline::Deadline;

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

    /// Reads one packet, and gives its length.
    pub fn read(
        &mut self,
        connection: &Connection,
        buffer: &mut [u8],
        deadline: Deadline,
    ) -> Result<usize, Error> {
        let socket = &connection.socket;
        let (spinning, mut end) = (Deadline::after(self.busy_poll), EndOfStream::default());
        loop {
            let left = deadline.left();
            let (is_last_try, is_spinning) = (left == Some(Duration::ZERO), !spinning.has_passed());
            let may_wait = !is_spinning && !is_last_try;
            if may_wait {
                self.set_timeout(socket, left)?;
            }
            match socket.receive(buffer, may_wait) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if is_last_try {
                        return Err(Error::TimedOut);
                    }
                    if is_spinning {
                        // The thread that is to answer may need this core.
                        std::thread::yield_now();
                    }
                }
                read => {
                    if let Some(bytes) = end.check(read)? {
                        return Ok(bytes);
                    }
                }
            }
        }
    }

    fn set_timeout(&mut self, socket: &Socket, left: Option<Duration>) -> io::Result<()> {
        // Whole milliseconds, so that the time since the call does not make each time-out a new one.
        let timeout = left.map(|left| {
            Duration::from_millis(
                left.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX),
            )
        });
        if self.socket_timeout != Some(timeout) {
            socket.set_receive_timeout(timeout)?;
            self.socket_timeout = Some(timeout);
        }
        Ok(())
    }
}
