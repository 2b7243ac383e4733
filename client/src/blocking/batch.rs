use std::fmt;

use super::sender::Sender;
use crate::deadline::Deadline;
use crate::report::report;
use crate::session::Batcher;
use crate::{Error, Message};

/// Gathers messages into packets, which is many times faster for small ones. A packet leaves when
/// it is full, on [`flush`](Self::flush), and on drop, where an error is logged or else
/// written to standard error. A message with a [deadline](Message::deadline) leaves at once.
///
/// Without [`Features::BATCH`](crate::Features::BATCH) every message leaves at once, so the same
/// code works against the original server.
///
/// [`Error::Disconnected`] means that all that was gathered is lost too: none of it is sent late on
/// the next connection. After [`Error::Full`], or an error in one message, it is still in the batch:
/// flush it later, or [`clear`](Self::clear) it.
///
/// ```no_run
/// # use fims_client::{Features, Message, Options};
/// let client = Options::new("meter").features(Features::BATCH).connect()?;
/// let mut batch = client.batch();
/// for phase in ["/meter/a", "/meter/b", "/meter/c"] {
///     batch.send(&Message::new("pub", phase).body("230"))?;
/// }
/// batch.flush()?;
/// # Ok::<(), fims_client::Error>(())
/// ```
pub struct Batch {
    sender: Sender,
    batcher: Batcher,
}

impl Sender {
    /// Starts gathering messages into packets.
    pub fn batch(&self) -> Batch {
        Batch { sender: self.clone(), batcher: Batcher::new(&self.0.session) }
    }
}

impl Batch {
    /// Adds a message. After an error it is not in the batch. When a packet is to leave, this waits
    /// as [`Sender::send`] does.
    #[inline(always)]
    pub fn send(&mut self, message: &Message<'_>) -> Result<(), Error> {
        let session = self.sender.0.claimed_session()?;
        self.batcher.send(session, message, || session.send_deadline())
    }

    /// As [`send`](Self::send), but fails with [`Full`](Error::Full) instead of waiting.
    #[inline(always)]
    pub fn try_send(&mut self, message: &Message<'_>) -> Result<(), Error> {
        self.batcher.send(self.sender.0.claimed_session()?, message, || Deadline::Now)
    }

    /// Sends what has been gathered.
    pub fn flush(&mut self) -> Result<(), Error> {
        let session = self.sender.0.claimed_session()?;
        self.batcher.flush(session, session.send_deadline())
    }

    /// As [`flush`](Self::flush), but fails with [`Full`](Error::Full) instead of waiting.
    pub fn try_flush(&mut self) -> Result<(), Error> {
        self.batcher.flush(self.sender.0.claimed_session()?, Deadline::Now)
    }

    /// Discards what has been gathered, so that neither a later flush nor the drop sends it late.
    pub fn clear(&mut self) {
        self.batcher.clear();
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // What a child has inherited, its parent still has.
        if !self.batcher.is_empty()
            && !self.sender.0.claim.is_inherited()
            && let Err(error) = self.flush()
        {
            report(format_args!("the messages in a dropped batch were not sent: {error}"));
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Batch").field(&self.sender).finish()
    }
}
