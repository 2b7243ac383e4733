//! Telling the end of a connection from what only looks like it.

use std::io::{self, ErrorKind};

use crate::Error;

/// The kernel can report the end, and a reset, ahead of the last packets. So only a second read of
/// zero bytes is the end. One of these follows the reads that are made for one packet.
#[derive(Default)]
pub struct EndOfStream {
    has_read_zero: bool,
}

impl EndOfStream {
    /// Gives the packet's length, or `None` to read again.
    #[inline]
    pub fn check(&mut self, read: io::Result<usize>) -> Result<Option<usize>, Error> {
        match read {
            Ok(0) if self.has_read_zero => Err(Error::Disconnected),
            Ok(0) => {
                self.has_read_zero = true;
                Ok(None)
            }
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) => match error.kind() {
                ErrorKind::ConnectionReset | ErrorKind::Interrupted => Ok(None),
                _ => Err(error.into()),
            },
        }
    }
}
