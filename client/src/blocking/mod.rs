//! The blocking client. It has no reading thread: whichever thread waits reads for all, and the
//! others sleep until it has something for them or leaves.

// These two come first, so that the documentation lists their methods first.
mod client;
mod sender;

mod batch;
mod last_values;
mod messages;
mod poller;
mod readiness;
mod reconnect_thread;
mod request;
mod waker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use fims_wire::{Dialect, Frame, MESSAGE_BYTES_MAX};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::batch::Batch;
pub use self::client::{Client, Incoming};
pub use self::messages::Messages;
use self::poller::Poller;
use self::readiness::Readiness;
use self::reconnect_thread::ReconnectThread;
pub use self::request::PendingReply;
pub use self::sender::Sender;
use crate::Error;
use crate::deadline::Deadline;
use crate::event_flag::EventFlag;
use crate::logic::{Core, Item, Question, QueueId, WaitId};
use crate::session::Session;
use crate::transport::{Connection, Reader};

struct BlockingSession {
    session: Session,
    state: Mutex<State>,
    changed: Condvar,
    queue: QueueId,
    poller: Poller,
    /// Watching the socket costs its writer a little, so it waits until the descriptor is asked for.
    is_polled: AtomicBool,
    /// It is there once the client has had a waker, and changes only under the lock.
    woken: OnceLock<EventFlag>,
    reconnect_thread: Option<ReconnectThread>,
}

struct State {
    core: Core,
    /// Whoever takes this is the one that reads.
    input: Option<Input>,
    readiness: Readiness,
}

struct Input {
    reader: Reader,
    buffer: Vec<u8>,
}

/// What a thread is waiting for.
enum Purpose<'a> {
    /// A message. A packet of nothing else is left in this buffer.
    Message(&'a mut [u8]),
    /// The broker's answer, for which the question must first leave.
    Answer,
    /// The end of a connection that has hung up, however much comes before it.
    End,
    Other,
}

enum Arrival {
    Packet(Kept),
    Queued(Item),
    /// Nothing more will come, for this reason.
    End(Error),
}

/// A packet of messages that has been left in the receiver's buffer.
struct Kept {
    bytes: usize,
    connection: Arc<Connection>,
}

impl Input {
    fn new(session: &Session) -> Self {
        Self { reader: Reader::new(session.options.busy_poll), buffer: vec![0; MESSAGE_BYTES_MAX] }
    }
}

impl BlockingSession {
    fn lock(&self) -> Result<MutexGuard<'_, State>, Error> {
        self.session.fork.check()?;
        Ok(self.state.lock())
    }

    fn next_arrival(&self, buffer: &mut [u8], deadline: Deadline) -> Result<Arrival, Error> {
        let mut queued = None;
        let kept = self.wait(Purpose::Message(buffer), deadline, |core| {
            queued = match core.queues.poll_next(self.queue, Waker::noop()) {
                Poll::Ready(Some(item)) => Some(Arrival::Queued(item)),
                Poll::Ready(None) => Some(Arrival::End(core.offline_error())),
                Poll::Pending => None,
            };
            queued.is_some()
        })?;
        kept.map(Arrival::Packet).or(queued).ok_or(Error::TimedOut)
    }

    /// All that has arrived and not been received, whether it has been read or not.
    fn waiting_bytes(&self) -> Result<usize, Error> {
        let queued = self.lock()?.core.queues.bytes(self.queue);
        Ok(queued + self.session.connection().unread_bytes())
    }

    fn ask(&self, question: Question, deadline: Deadline) -> Result<Vec<u8>, Error> {
        let wait_id = self.lock()?.core.ask(question);
        self.outcome(wait_id, Purpose::Answer, deadline)
    }

    /// Ends the wait, whatever comes of it.
    fn outcome(
        &self,
        wait_id: WaitId,
        purpose: Purpose<'_>,
        deadline: Deadline,
    ) -> Result<Vec<u8>, Error> {
        let waited = self.wait(purpose, deadline, |core| core.has_outcome(wait_id));
        let core = &mut self.lock()?.core;
        if let Poll::Ready(outcome) = core.poll_outcome(wait_id, Waker::noop()) {
            return outcome;
        }
        Err(match (core.abandon(wait_id), waited) {
            (Error::TimedOut, Err(cause)) | (cause, _) => cause,
        })
    }

    /// Reads, or lets another thread read, until `is_done` or until a packet of messages is in the
    /// purpose's buffer. Gives that packet.
    fn wait(
        &self,
        mut purpose: Purpose<'_>,
        deadline: Deadline,
        mut is_done: impl FnMut(&mut Core) -> bool,
    ) -> Result<Option<Kept>, Error> {
        let mut state = self.lock()?;
        // What had arrived by the deadline is still read, but a flood cannot prolong the wait.
        let mut overtime_bytes = None;
        let outcome = loop {
            self.session.transmit(&mut state.core);
            if let Some(woken) = self.woken_flag(&purpose).filter(|woken| woken.is_set()) {
                woken.set(false);
                break Err(Error::Woken);
            }
            if is_done(&mut state.core) {
                break Ok(None);
            }
            if matches!(purpose, Purpose::Answer) && state.core.has_unsent() {
                if deadline.has_passed() {
                    break Err(Error::TimedOut);
                }
                let connection = self.session.connection();
                match MutexGuard::unlocked(&mut state, || connection.wait_for_room(deadline)) {
                    Ok(()) => continue,
                    Err(error) => break Err(error.into()),
                }
            }
            let is_full = !matches!(purpose, Purpose::End) && !state.core.queues.has_room();
            let may_read = state.core.is_connected() && !is_full && overtime_bytes != Some(0);
            let Some(input) = state.input.take_if(|_| may_read) else {
                match deadline {
                    Deadline::Never => self.changed.wait(&mut state),
                    Deadline::At(instant) if !deadline.has_passed() => {
                        self.changed.wait_until(&mut state, instant);
                    }
                    _ => break Err(if is_full { Error::TooManyUnread } else { Error::TimedOut }),
                }
                continue;
            };
            match self.read(&mut state, input, &mut purpose, deadline) {
                Ok(Read::Kept(kept)) => break Ok(Some(kept)),
                Ok(Read::Sorted(bytes)) if deadline.has_passed() => {
                    let unread = || self.session.connection().unread_bytes();
                    overtime_bytes = Some(
                        overtime_bytes
                            .map_or_else(unread, |left: usize| left.saturating_sub(bytes)),
                    );
                }
                Ok(Read::Sorted(_)) | Err(Error::Woken) => {}
                Err(Error::TimedOut) => break Err(Error::TimedOut),
                Err(cause) => self.session.disconnected(&mut state.core, &cause),
            }
            self.session.transmit(&mut state.core);
            self.announce(&mut state);
        };
        self.announce(&mut state);
        outcome
    }

    fn read(
        &self,
        state: &mut MutexGuard<'_, State>,
        mut input: Input,
        purpose: &mut Purpose<'_>,
        deadline: Deadline,
    ) -> Result<Read, Error> {
        let woken = self.woken_flag(purpose);
        let (buffer, may_keep) = match purpose {
            Purpose::Message(buffer) => (&mut **buffer, true),
            _ => (&mut input.buffer[..], false),
        };
        let connection = self.session.connection();
        let receive = || input.reader.read(&connection, buffer, deadline, woken);
        let outcome = MutexGuard::unlocked(state, receive).map(|bytes| {
            if may_keep && state.core.is_only_messages(&buffer[..bytes]) {
                if connection.has_lane() {
                    // The first frame is as good as handed out.
                    let rest = Frame::split_first(&buffer[..bytes], Dialect::Long);
                    connection.set_bytes_in_hand(rest.map_or(0, |(_, rest)| rest.len()));
                }
                return Read::Kept(Kept { bytes, connection });
            }
            state.core.take_packet(&buffer[..bytes]);
            Read::Sorted(bytes)
        });
        state.input = Some(input);
        outcome
    }

    /// Only a receive can be woken.
    fn woken_flag(&self, purpose: &Purpose<'_>) -> Option<&EventFlag> {
        self.woken.get().filter(|_| matches!(purpose, Purpose::Message(_)))
    }

    /// The receiver has handed out the last of a packet, for which the descriptor was readable.
    #[inline(never)]
    fn announce_if_polled(&self) {
        if self.is_polled.load(Ordering::Relaxed) {
            self.announce(&mut self.state.lock());
        }
    }

    /// Lets sleeping threads, and whoever polls the descriptor, see the state as it now is.
    fn announce(&self, state: &mut State) {
        if self.is_polled.load(Ordering::Relaxed) {
            let is_woken = self.woken.get().is_some_and(EventFlag::is_set);
            let is_reading = state.input.is_none();
            state.readiness.update(&self.poller, &self.session, &state.core, is_woken, is_reading);
        }
        self.changed.notify_all();
    }
}

enum Read {
    Kept(Kept),
    Sorted(usize),
}
