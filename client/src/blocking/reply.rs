use super::{Purpose, Sender};
use crate::line::Deadline;
use crate::logic::Ticket;
use crate::{Error, OwnedFrame};

/// A request in flight. If it is dropped, its reply is discarded.
///
/// ```no_run
/// # use std::time::Duration;
/// # use fims_client::{Client, Message};
/// # let client = Client::connect("example")?;
/// let ask = |uri| client.start_request(&Message::new("get", uri), Duration::from_secs(1));
/// let (first, second) = (ask("/ess/1/soc")?, ask("/ess/2/soc")?);
/// println!("{:?} {:?}", first.wait()?, second.wait()?);
/// # Ok::<(), fims_client::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct PendingReply {
    sender: Sender,
    ticket: Ticket,
    deadline: Deadline,
}

impl PendingReply {
    pub(super) fn new(sender: Sender, ticket: Ticket, deadline: Deadline) -> Self {
        Self { sender, ticket, deadline }
    }

    /// Waits for the reply, until the request's time-out.
    pub fn wait(self) -> Result<OwnedFrame, Error> {
        self.sender
            .0
            .outcome(self.ticket, Purpose::Other, self.deadline)
            .map(OwnedFrame::from_bytes)
    }

    /// Whether [`wait`](Self::wait) would return at once. This reads what has arrived.
    pub fn is_ready(&self) -> bool {
        let has_outcome = |core: &mut crate::logic::Core| core.has_outcome(self.ticket);
        self.sender.0.wait(Purpose::Other, Deadline::Now, has_outcome).is_ok()
            || self.deadline.has_passed()
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        self.sender.0.state.lock().core.abandon(self.ticket);
    }
}
