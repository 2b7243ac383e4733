//! Taking messages from the core's queues, and telling the broker what became of them.

use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Instant;

use fims_wire::extension::{Features, Receipts};

use super::Session;
use crate::Error;
use crate::deadline::Deadline;
use crate::logic::{Core, Item, Next, QueueId};
use crate::transport::Connection;

/// Twice what a lane or a socket holds, so a flood cannot prolong the search for a newer message.
const READ_ON_BYTES_MAX: usize = 4 << 20;

/// A queue's next item, or `None` at its end. `read` is [`Session::read_arrived`], or gives `None`
/// if another is reading.
pub fn next_item(
    core: &mut Core,
    queue: QueueId,
    mut read: impl FnMut(&mut Core) -> Option<usize>,
) -> Poll<Option<Item>> {
    let mut bytes_left = READ_ON_BYTES_MAX;
    loop {
        match core.queues.next(queue, Instant::now, bytes_left > 0) {
            Next::Item(item) => return Poll::Ready(Some(item)),
            Next::Ended => return Poll::Ready(None),
            Next::Empty => return Poll::Pending,
            Next::ReadOn => bytes_left = read(core).map_or(0, |it| bytes_left.saturating_sub(it)),
        }
    }
}

impl Session {
    /// Sorts the next packet if it is there, and gives its size. Nobody else may be reading.
    pub fn read_arrived(&self, core: &mut Core, buffer: &mut [u8]) -> Option<usize> {
        let bytes =
            core.is_connected().then(|| self.borrow_connection().read_arrived(buffer))??;
        core.take_packet(&buffer[..bytes]);
        Some(bytes)
    }

    /// A lane shows the receipts at once. On a socket they take a frame, so that waits for a loss.
    pub(super) fn give_receipts(&self, core: &mut Core) {
        if let Some(change) = core.queues.ledger.take_change() {
            self.borrow_connection().add_receipts(change);
        }
        if core.queues.ledger.is_report_due {
            core.queues.ledger.is_report_due =
                !send_receipts(&self.borrow_connection(), core, false);
        }
    }
}

/// Says whether that is done. If not, the socket is full.
pub(super) fn send_receipts(connection: &Connection, core: &Core, is_leaving: bool) -> bool {
    let mut receipts = Receipts { oldest_held: 0, ..connection.receipts() };
    // A child may go on with the connection, and of a descriptor the client knows nothing.
    if is_leaving && !connection.is_shared() && !connection.has_channel.load(Ordering::Relaxed) {
        receipts.discarded = Receipts::ALL_THE_REST;
    }
    let is_needed = connection.negotiated.features.contains(Features::RECEIPTS)
        && !connection.has_lane()
        && core.queues.ledger.has_arrivals();
    let send = || connection.send(&[&core.receipts_packet(receipts)?], 1, Deadline::Now);
    !is_needed || !matches!(send(), Err(Error::Full))
}
