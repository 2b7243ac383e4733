//! The blocking client. It has no reading thread: whichever thread waits reads for all, and the
//! others sleep until it has something for them or leaves.

// These two come first, so that the documentation lists their methods first.
mod client;
mod sender;

mod batch;
mod claim;
mod closing;
mod drop_in;
mod in_place;
mod last_values;
mod messages;
mod poller;
mod readiness;
mod reconnect_thread;
mod request;
pub mod stepwise;
mod waker;

use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::time::Duration;

use fims_os::guest::{Buffer, Entry};
use fims_wire::MESSAGE_BYTES_MAX;
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::batch::Batch;
use self::claim::Claim;
pub use self::client::{Client, Incoming};
pub use self::messages::Messages;
use self::poller::Poller;
use self::readiness::Readiness;
use self::reconnect_thread::ReconnectThread;
pub use self::request::PendingReply;
pub use self::sender::Sender;
use crate::deadline::Deadline;
use crate::event_flag::EventFlag;
use crate::logic::{Core, Item, Question, QueueId, WaitId};
use crate::session::{Connector, Session, next_item};
use crate::transport::{Connection, Reader, Route};
use crate::{Error, Message, Options};

struct BlockingSession {
    session: Session,
    claim: Claim,
    state: Mutex<State>,
    changed: Condvar,
    /// The one queue of a [`Client`]. A stepwise client has one for each subscriber instead.
    queue: Option<QueueId>,
    poller: Poller,
    /// Watching the socket costs its writer a little, so it waits until the descriptor is asked for.
    is_polled: AtomicBool,
    /// It is there once the client has had a waker, and changes only under the lock.
    woken: OnceLock<EventFlag>,
    /// For the thread that reconnects.
    own: Weak<Self>,
}

struct State {
    core: Core,
    /// Whoever takes this is the one that reads.
    input: Option<Input>,
    /// The threads that wait for that one, or for a connection.
    sleepers: usize,
    readiness: Readiness,
    reconnect_thread: Option<ReconnectThread>,
}

/// The state under its lock. A signal handler that finds the entry does without that.
struct Locked<'a> {
    guard: MutexGuard<'a, State>,
    _entry: Entry,
}

struct Input {
    reader: Reader,
    buffer: Buffer,
}

/// What a thread is waiting for.
enum Purpose<'a> {
    /// A message. A packet of nothing else is left in this buffer.
    Message(&'a mut [u8]),
    /// The broker's answer, for which the question must first leave.
    Answer,
    /// The same however much comes before it, and the descriptors that come with it.
    Channel(&'a mut Vec<OwnedFd>),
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
    frames: usize,
    connection: Arc<Connection>,
}

impl State {
    fn has_waiters(&self) -> bool {
        self.input.is_none() || self.sleepers > 0
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.guard
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.guard
    }
}

impl Input {
    fn new(session: &Session, queue: Option<QueueId>) -> Self {
        let reader = Reader::new(session.options.busy_poll, queue.is_none());
        Self { reader, buffer: Buffer::new(MESSAGE_BYTES_MAX) }
    }
}

/// `pause` waits between two attempts, and says whether to go on.
fn connect(
    options: &Options,
    mut pause: impl FnMut(Duration) -> bool,
) -> Result<(Session, Core), Error> {
    let mut connector = Connector::new(options)?;
    loop {
        let failure = match connector.attempt() {
            Err(failure) => failure,
            connected => return connected,
        };
        if !connector.delay_after(&failure).is_some_and(&mut pause) || connector.is_out_of_time() {
            return Err(failure);
        }
    }
}

impl Drop for BlockingSession {
    fn drop(&mut self) {
        if !self.claim.is_inherited() {
            self.session.leave(&mut self.state.get_mut().core);
        }
    }
}

impl BlockingSession {
    fn start(session: Session, core: Core, queue: Option<QueueId>) -> Result<Arc<Self>, Error> {
        let (input, readiness) = (Some(Input::new(&session, queue)), Readiness::default());
        let state = State { core, input, sleepers: 0, readiness, reconnect_thread: None };
        let poller = Poller::new()?;
        let shared = Arc::new_cyclic(|own| Self {
            claim: Claim::new(session.fork.clone()),
            session,
            state: Mutex::new(state),
            changed: Condvar::new(),
            queue,
            poller,
            is_polled: false.into(),
            woken: OnceLock::new(),
            own: own.clone(),
        });
        crate::fork::register(shared.own.clone())?;
        shared.start_reconnect_thread(&mut *shared.lock()?)?;
        Ok(shared)
    }

    fn start_reconnect_thread(&self, state: &mut State) -> std::io::Result<()> {
        if self.session.options.reconnects && !state.core.has_ended() {
            let connection = self.session.connection();
            state.reconnect_thread = Some(ReconnectThread::start(&connection, self.own.clone())?);
        }
        Ok(())
    }

    #[inline]
    fn lock(&self) -> Result<Locked<'_>, Error> {
        self.claim()?;
        let entry = Entry::begin();
        Ok(Locked { guard: self.state.lock(), _entry: entry })
    }

    /// For a drop, which is no reason for a child to go on with the client.
    fn lock_unless_inherited(&self) -> Option<Locked<'_>> {
        (!self.claim.is_inherited()).then(|| self.lock().ok()).flatten()
    }

    #[inline(always)]
    fn claimed_session(&self) -> Result<&Session, Error> {
        self.claim().map(|()| &self.session)
    }

    #[inline(always)]
    fn send(
        &self,
        connection: &Connection,
        message: &Message<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        while let Err(error) = self.session.send(connection, &[], message, deadline) {
            self.follow_failed_send(error)?;
        }
        Ok(())
    }

    /// Succeeds if the send may be made again.
    #[cold]
    fn follow_failed_send(&self, error: Error) -> Result<(), Error> {
        if let Error::Forked = error {
            return self.claim_sending();
        }
        // A program that only sends may never learn of the broker's end in another way.
        let is_nested = Entry::begin().is_nested();
        if let (Error::Disconnected, false) = (&error, is_nested)
            && let Ok(mut state) = self.lock()
        {
            self.session.tell_loss(&mut state.core);
            self.announce(&mut state);
        }
        Err(error)
    }

    /// No queue has the number 0.
    fn own_queue(&self) -> QueueId {
        self.queue.unwrap_or(0)
    }

    fn next_item(&self, state: &mut State, queue: QueueId) -> Poll<Option<Item>> {
        let State { core, input, .. } = state;
        next_item(core, queue, |core| self.session.read_arrived(core, &mut input.as_mut()?.buffer))
    }

    fn close_queue(&self, queue: QueueId) {
        if let Some(mut state) = self.lock_unless_inherited() {
            state.core.queues.close(queue);
            self.session.transmit(&mut state.core);
            self.changed.notify_all();
        }
    }

    fn next_arrival(&self, buffer: &mut [u8], deadline: Deadline) -> Result<Arrival, Error> {
        let mut queued = None;
        let kept = self.wait(Purpose::Message(buffer), deadline, |state| {
            queued = match self.next_item(state, self.own_queue()) {
                Poll::Ready(Some(item)) => Some(Arrival::Queued(item)),
                Poll::Ready(None) => Some(Arrival::End(state.core.offline_error())),
                Poll::Pending => None,
            };
            queued.is_some()
        })?;
        kept.map(Arrival::Packet).or(queued).ok_or(Error::TimedOut)
    }

    /// All that has arrived and not been received, whether it has been read or not.
    fn waiting_bytes(&self) -> Result<usize, Error> {
        let state = self.lock()?;
        Ok(state.core.queues.bytes(self.own_queue()) + self.session.connection().unread_bytes())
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
        let waited = self.wait(purpose, deadline, |state| state.core.has_outcome(wait_id));
        let core = &mut self.lock()?.core;
        if let Poll::Ready(outcome) = core.poll_outcome(wait_id) {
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
        mut is_done: impl FnMut(&mut State) -> bool,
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
            if is_done(&mut state) {
                break Ok(None);
            }
            if matches!(purpose, Purpose::Answer | Purpose::Channel(_)) && state.core.has_unsent() {
                if deadline.has_passed() {
                    break Err(Error::TimedOut);
                }
                let connection = self.session.connection();
                let wait = || connection.wait_for_room(Route::Any, deadline);
                state.sleepers += 1;
                let waited = MutexGuard::unlocked(&mut state.guard, wait);
                state.sleepers -= 1;
                match waited {
                    Ok(()) => continue,
                    Err(error) => break Err(error.into()),
                }
            }
            let is_full = !matches!(purpose, Purpose::End | Purpose::Channel(_))
                && !state.core.queues.has_room(self.own_queue());
            let may_read = state.core.is_connected() && !is_full && overtime_bytes != Some(0);
            let Some(input) = state.input.take_if(|_| may_read) else {
                if deadline.has_passed() {
                    break Err(if is_full { Error::TooManyUnread } else { Error::TimedOut });
                }
                state.sleepers += 1;
                match deadline {
                    Deadline::At(instant) => _ = self.changed.wait_until(&mut state.guard, instant),
                    _ => self.changed.wait(&mut state.guard),
                }
                state.sleepers -= 1;
                continue;
            };
            match self.read(&mut state.guard, input, &mut purpose, deadline) {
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
        self.session.transmit(&mut state.core);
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
        if let Purpose::Channel(_) = purpose {
            input.reader.descriptors = Some(Vec::new());
        }
        let (buffer, may_keep) = match purpose {
            Purpose::Message(buffer) => (&mut **buffer, true),
            _ => (&mut input.buffer[..], false),
        };
        let connection = self.session.connection();
        let receive = || input.reader.read(&connection, buffer, deadline, woken);
        let outcome = MutexGuard::unlocked(state, receive).map(|bytes| {
            if may_keep && state.core.is_only_messages(&buffer[..bytes]) {
                let frames = connection.frames_read(&buffer[..bytes]);
                state.core.queues.lend(self.own_queue(), frames);
                return Read::Kept(Kept { bytes, frames, connection });
            }
            state.core.take_packet(&buffer[..bytes]);
            Read::Sorted(bytes)
        });
        if let Purpose::Channel(passed) = purpose {
            passed.extend(input.reader.descriptors.take().into_iter().flatten());
        }
        state.input = Some(input);
        outcome
    }

    /// Only a receive can be woken.
    fn woken_flag(&self, purpose: &Purpose<'_>) -> Option<&EventFlag> {
        self.woken.get().filter(|_| matches!(purpose, Purpose::Message(_)))
    }

    /// The receiver is done with a packet of several messages, and has not handed these over.
    #[inline(never)]
    fn end_loan(&self, discarded: usize) {
        if let Some(mut state) = self.lock_unless_inherited() {
            state.core.queues.ledger.end_loan(discarded);
            self.session.transmit(&mut state.core);
            self.announce(&mut state);
        }
    }

    /// Lets sleeping threads, and whoever polls the descriptor, see the state as it now is.
    fn announce(&self, state: &mut State) {
        if self.is_polled.load(Ordering::Relaxed) {
            let is_ready = self.woken.get().is_some_and(EventFlag::is_set)
                || state.core.queues.is_ready(self.own_queue());
            let is_reading = state.input.is_none();
            state.readiness.update(&self.poller, &self.session, &state.core, is_ready, is_reading);
        }
        self.changed.notify_all();
    }
}

enum Read {
    Kept(Kept),
    Sorted(usize),
}
