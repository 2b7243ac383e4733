use std::fmt;

use super::sender::Sender;
use crate::deadline::Deadline;
use crate::session::Batcher;
use crate::{Error, Message};

/// Gathers messages into packets, which is many times faster for small ones. A packet leaves when
/// it is full, on [`flush`](Self::flush), and on drop, where an error can only be logged.
///
/// Without [`Features::BATCH`](crate::Features::BATCH) every message leaves at once, so the same
/// code works against the original server.
///
/// [`Error::Disconnected`] means that all that was gathered is lost too: none of it is sent late on
/// the next connection. After any other error it is still in the batch.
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
    /// Adds a message. After an error it is not in the batch.
    #[inline(always)]
    pub fn send(&mut self, message: &Message<'_>) -> Result<(), Error> {
        self.batcher.send(&self.sender.0.session, message, Deadline::Never)
    }

    /// Sends what has been gathered.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.batcher.flush(Deadline::Never)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if let Err(error) = self.flush() {
            log::warn!("the messages in a dropped batch were not sent: {error}");
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Batch").field(&self.sender).finish()
    }
}
