//! Writing and reading a body where it lies in the lane.

use std::sync::Arc;
use std::time::Duration;

use fims_lane::Lent;
use fims_wire::{Dialect, Frame};

use super::{BlockingSession, Client, Incoming, Input, Sender};
use crate::owned::Times;
use crate::{Error, Message};

/// The right to read, while the program looks at a frame in the lane.
struct Loan<'a> {
    shared: &'a Arc<BlockingSession>,
    held: Option<(Input, Lent<'a>)>,
}

impl Sender {
    /// As [`send`](Self::send), with a body that `build` writes straight into the lane, which saves
    /// a copy. It gets `room` bytes, and gives how many it has written at their start. If it gives
    /// more, the send fails with [`MessageTooLarge`](Error::MessageTooLarge). With a key or a
    /// deadline, or without a lane, it writes into a buffer instead.
    ///
    /// Other threads' sends wait for `build`, and it must not use this client. It is called a second
    /// time if the broker takes an idle lane's pages back just then.
    ///
    /// ```no_run
    /// # use fims_client::{Client, Message};
    /// # let (client, samples) = (Client::connect("example")?, [0.5f32; 4096]);
    /// client.send_with(&Message::new("pub", "/meter/wave"), 4 * samples.len(), |body| {
    ///     for (place, sample) in body.chunks_mut(4).zip(samples) {
    ///         place.copy_from_slice(&sample.to_le_bytes());
    ///     }
    ///     body.len()
    /// })?;
    /// # Ok::<(), fims_client::Error>(())
    /// ```
    pub fn send_with(
        &self,
        message: &Message<'_>,
        room: usize,
        build: impl Fn(&mut [u8]) -> usize,
    ) -> Result<(), Error> {
        let (session, deadline) = (&self.0.session, self.0.session.send_deadline());
        let connection = session.borrow_connection();
        while let Err(error) = session.send_built(&connection, message, (room, &build), deadline) {
            self.0.follow_failed_send(error)?;
        }
        Ok(())
    }
}

impl Client {
    /// As [`receive`](Self::receive), but lends the message to `look`. In a stream of large plain
    /// messages it then reads each body where it lies in the lane, which saves a copy.
    ///
    /// The client may read nothing else meanwhile, so `look` may send and reply, but must not wait
    /// for a reply or for the broker's answer.
    #[inline]
    pub fn receive_with<T>(
        &mut self,
        timeout: Option<Duration>,
        look: impl FnOnce(Incoming<'_>) -> T,
    ) -> Result<T, Error> {
        self.look_in_place(look).or_else(|look| self.receive(timeout).map(look))
    }

    /// Gives `look` back unless the next message is there, and can be read in the lane.
    #[doc(hidden)]
    #[inline(always)]
    pub fn look_in_place<T, F: FnOnce(Incoming<'_>) -> T>(&mut self, look: F) -> Result<T, F> {
        // Small messages are spared the attempt.
        if self.was_large && !self.has_frames_in_hand() { self.lend(look) } else { Err(look) }
    }

    #[inline(never)]
    fn lend<T, F: FnOnce(Incoming<'_>) -> T>(&mut self, look: F) -> Result<T, F> {
        let (sender, buffer) = (&self.sender, &mut self.packet[..]);
        let connection = sender.0.session.connection();
        let mut begin = || {
            let (mut state, queue) = (sender.0.lock().ok()?, sender.0.own_queue());
            let is_next = state.input.is_some()
                && state.core.is_connected()
                && !state.core.queues.is_ready(queue)
                && !sender.0.woken.get().is_some_and(|woken| woken.is_set())
                && Arc::ptr_eq(&connection, &sender.0.session.borrow_connection());
            let lent = is_next.then(|| connection.lend(buffer))??;
            let is_message = state.core.is_only_messages(&buffer[..lent.frame_bytes()]);
            let input = state.input.take_if(|_| is_message)?;
            state.core.queues.lend(queue, 1);
            connection.count_handed();
            Some((input, lent))
        };
        let loan = Loan { shared: &sender.0, held: begin() };
        let Some((_, lent)) = &loan.held else { return Err(look) };
        let head = Frame::parse(&buffer[..lent.frame_bytes()], Dialect::Long);
        let frame = Frame { body: lent.body(), ..head.expect("it has been found to be a message") };
        Ok(look(Incoming { frame, sender, times: &Times::default() }))
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let shared = self.shared;
        let Some((input, lent)) = self.held.take().filter(|_| !shared.claim.is_inherited()) else {
            return;
        };
        let taken = lent.take();
        if let Some(mut state) = shared.lock_unless_inherited() {
            state.input = Some(input);
            if let Err(broken) = taken {
                shared.session.disconnected(&mut state.core, &std::io::Error::other(broken).into());
            }
            shared.session.transmit(&mut state.core);
            shared.announce(&mut state);
        }
    }
}
