//! Closing a client: from any thread, from a signal handler, and in one of several processes.

use std::time::Duration;

use fims_os::guest::{Entry, cancellation};

use super::{BlockingSession, Sender};
use crate::deadline::Deadline;
use crate::report::report;

/// A broker that runs takes what a lane holds well within this.
const TAKING_TIMEOUT: Duration = Duration::from_millis(500);

impl Sender {
    /// Ends the connection for good, for the client and all its senders. What has been sent is
    /// still routed. Calls that are waiting in other threads, and later ones, fail with
    /// [`Closed`](crate::Error::Closed); a receive first gives what the client had already read.
    ///
    /// A process that has not received since a `fork` closes only its own copy.
    pub fn close(&self) {
        let (shared, session, entry) = (&self.0, &self.0.session, Entry::begin());
        let (connection, name) = (session.connection(), &session.options.process_name);
        if shared.claim.is_inherited() || shared.claim.is_stale() {
            if !entry.is_nested() && !session.fork.is_forked() {
                connection.take_loss().into_iter().for_each(report);
            }
            return connection.release(name);
        } else if entry.is_nested() {
            return session.interrupt();
        }
        let state = &mut *shared.state.lock();
        // It may have reconnected meanwhile.
        let connection = session.connection();
        // The original's children send, and read the descriptor, beside their parent.
        let may_go_on = !shared.claim.is_settled() || session.options.is_drop_in;
        session.leave(&mut state.core);
        let is_left_open = connection.is_shared()
            && may_go_on
            && !state.has_waiters()
            && !connection.has_waiting_sender();
        state.core.close();
        if is_left_open {
            // The child shares the poller, and puts it right once the connection is released.
            state.readiness.forget_watch();
            shared.announce(state);
            connection.release(name);
            shared.claim.give_up();
        } else {
            connection.close();
            shared.announce(state);
        }
        state.reconnect_thread.iter().for_each(|thread| thread.stop());
    }

    /// For the bindings, whose `close` gives no status: it first lets the broker show that it is
    /// taking what the lane holds, and reports it if not. It asks the broker nothing.
    #[doc(hidden)]
    pub fn close_when_taken(&self) {
        self.0.await_taking();
        self.close();
    }
}

impl BlockingSession {
    /// The program is ending, and has not closed it.
    pub(super) fn report_losses(&self) {
        self.await_taking();
        let entry = Entry::begin();
        if !entry.is_nested() && !self.session.fork.is_forked() {
            let state = self.state.try_lock().filter(|_| !self.claim.is_inherited());
            let untaken = state.and_then(|mut state| state.core.queues.untaken_loss.take());
            untaken.into_iter().chain(self.session.connection().take_loss()).for_each(report);
        }
    }

    fn await_taking(&self) {
        let (entry, connection) = (Entry::begin(), self.session.connection());
        let (deadline, mut pause) = (Deadline::after(TAKING_TIMEOUT), Duration::from_micros(20));
        let mut before = 0;
        while !entry.is_nested()
            && let count @ 1.. = connection.untaken_messages()
            && count >= std::mem::replace(&mut before, count)
            && !connection.has_hung_up()
        {
            if deadline.has_passed() {
                return report(format_args!(
                    "the broker has not yet taken {count} messages that were sent; they are lost \
                     unless it goes on"
                ));
            }
            cancellation::deferred(|| std::thread::sleep(pause));
            pause = (2 * pause).min(TAKING_TIMEOUT / 16);
        }
    }
}
