//! Sending: at once, or gathered into packets.

use std::io::IoSlice;
use std::sync::Arc;

use arrayvec::ArrayVec;
use fims_wire::extension::Features;
use fims_wire::{Dialect, FIELD_BYTES_MAX, Frame};

use crate::socket::Socket;
use crate::{Error, Message};

/// A header and five strings.
const HEAD_BYTES_MAX: usize = Dialect::Long.header_bytes() + 5 * FIELD_BYTES_MAX;

/// A batch leaves when it has reached this size.
const BATCH_BYTES: usize = 60 * 1024;

#[derive(Debug)]
pub struct Link {
    pub socket: Socket,
    pub process_name: Vec<u8>,
    pub message_bytes_max: usize,
}

/// The sending half of a [`Client`](crate::Client), for use while a received frame is borrowed or
/// from another thread. The connection closes when the client and all its senders are dropped.
#[derive(Clone, Debug)]
pub struct Sender {
    pub(crate) link: Arc<Link>,
    pub(crate) features: Features,
}

impl Sender {
    /// Sends at once, in one vectored write that does not copy the body. It waits while the
    /// socket is full.
    pub fn send(&self, message: &Message<'_>) -> Result<(), Error> {
        self.send_after(&[], &message.signed(&self.link.process_name)?)
    }

    /// Starts gathering messages into packets.
    pub fn batch(&self) -> Batch {
        let packet_bytes_max = match self.features.contains(Features::BATCH) {
            true => self.link.message_bytes_max,
            false => 0,
        };
        Batch { sender: self.clone(), gathered: Vec::new(), packet_bytes_max }
    }

    /// Sends one packet: frames that are already encoded, and then this one.
    pub(crate) fn send_after(&self, gathered: &[u8], frame: &Frame<'_>) -> Result<(), Error> {
        let mut head: ArrayVec<u8, HEAD_BYTES_MAX> = ArrayVec::new();
        let header = frame.header(Dialect::Long)?;
        let (bytes, bytes_max) = (frame.encoded_len(Dialect::Long), self.link.message_bytes_max);
        if bytes > bytes_max {
            return Err(Error::MessageTooLarge { bytes, bytes_max });
        }
        let [strings @ .., body] = frame.parts(Dialect::Long);
        for part in [&header[..]].into_iter().chain(strings) {
            head.try_extend_from_slice(part).expect("the header has checked the lengths");
        }
        let pieces = [gathered, &head, body].map(IoSlice::new);
        self.link.socket.send(&pieces[usize::from(gathered.is_empty())..])
    }
}

/// Gathers messages into packets, which is many times faster for small ones. A packet leaves when
/// it is full, on [`flush`](Self::flush), and on drop, where an error cannot be reported.
///
/// Without [`Features::BATCH`] every message leaves at once, so the same code works against the
/// original server.
///
/// ```no_run
/// # use fims_client::{Features, Message, Options};
/// let client = Options::new("meter").features(Features::BATCH).connect()?;
/// let mut batch = client.sender().batch();
/// for phase in ["/meter/a", "/meter/b", "/meter/c"] {
///     batch.send(&Message::new("pub", phase).body("230"))?;
/// }
/// batch.flush()?;
/// # Ok::<(), fims_client::Error>(())
/// ```
#[derive(Debug)]
pub struct Batch {
    sender: Sender,
    gathered: Vec<u8>,
    packet_bytes_max: usize,
}

impl Batch {
    /// Adds a message. After an error it is not in the batch, and those before it still are.
    #[inline(always)]
    pub fn send(&mut self, message: &Message<'_>) -> Result<(), Error> {
        let frame = message.signed(&self.sender.link.process_name)?;
        let packet_bytes = self.gathered.len() + frame.encoded_len(Dialect::Long);
        if packet_bytes < BATCH_BYTES.min(self.packet_bytes_max) {
            Ok(frame.append_to(&mut self.gathered, Dialect::Long)?)
        } else {
            self.send_with(*message, packet_bytes)
        }
    }

    /// The message that fills a packet need not be copied into it.
    #[inline(never)]
    fn send_with(&mut self, message: Message<'_>, packet_bytes: usize) -> Result<(), Error> {
        if packet_bytes > self.packet_bytes_max {
            self.flush()?;
        }
        self.sender.send_after(&self.gathered, &message.signed(&self.sender.link.process_name)?)?;
        self.gathered.clear();
        Ok(())
    }

    /// Sends what has been gathered.
    pub fn flush(&mut self) -> Result<(), Error> {
        if !self.gathered.is_empty() {
            self.sender.link.socket.send(&[IoSlice::new(&self.gathered)])?;
            self.gathered.clear();
        }
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}
