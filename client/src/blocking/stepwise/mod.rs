//! The blocking client for an interpreter, which must see to its signals during a wait, or has an
//! event loop of its own. Each subscriber has a queue, as in the async client.
//!
//! A call is a future that needs no runtime: the caller [advances](advance) it in steps, and its own
//! thread reads meanwhile. An event loop takes steps with no patience. Between them it
//! [watches](Client::watch) the client's descriptor, and [reads](Client::read_until) when that is
//! readable, until a call's waker is woken.

mod calls;
mod subscriber;

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub use self::subscriber::Subscriber;
use super::{BlockingSession, Purpose, Sender, State};
use crate::deadline::Deadline;
use crate::logic::{Core, QueueId};
use crate::{Error, Options};

/// Nothing tells an event loop that a full ring or socket has room again, so it looks this often.
const ROOM_INTERVAL: Duration = Duration::from_millis(2);

/// A connection. It dereferences to a [`Sender`] for what needs no wait.
#[derive(Clone, Debug)]
pub struct Client {
    sender: Sender,
    notices: QueueId,
}

/// What came of a step.
#[derive(Debug)]
pub enum Step<T> {
    /// The call has ended so.
    Done(T),
    /// It needs another step when it is woken, and at the latest after this long.
    Pending(Option<Duration>),
}

thread_local! {
    /// When the step that this thread is taking must end.
    static STEP_END: Cell<Deadline> = const { Cell::new(Deadline::Now) };
    /// When its call needs the next one.
    static NEXT_STEP: Cell<Deadline> = const { Cell::new(Deadline::Never) };
}

/// Takes a call on, and waits for no longer than `patience`. A signal may end the step early.
pub fn advance<F: Future + ?Sized>(
    call: Pin<&mut F>,
    patience: Duration,
    waker: &Waker,
) -> Step<F::Output> {
    STEP_END.set(Deadline::after(patience));
    NEXT_STEP.set(Deadline::Never);
    match call.poll(&mut Context::from_waker(waker)) {
        Poll::Ready(outcome) => Step::Done(outcome),
        Poll::Pending => Step::Pending(NEXT_STEP.get().left()),
    }
}

/// For a call that waits for time to pass.
pub async fn sleep(time: Duration) {
    let end = Deadline::after(time);
    poll_fn(|_| {
        std::thread::sleep(end.min(STEP_END.get()).left().unwrap_or(time));
        if end.has_passed() { Poll::Ready(()) } else { pending_until(end) }
    })
    .await
}

fn pending_until<T>(next_step: Deadline) -> Poll<T> {
    NEXT_STEP.set(NEXT_STEP.get().min(next_step));
    Poll::Pending
}

impl Client {
    /// Blocks as [`Options::connect`] does. `pause` waits between two attempts, and says whether to
    /// go on.
    pub fn connect(options: &Options, pause: impl FnMut(Duration) -> bool) -> Result<Self, Error> {
        let (session, mut core) = super::connect(options, pause)?;
        let notices = core.queues.open_for_notices();
        Ok(Self { sender: Sender(BlockingSession::start(session, core, None)?), notices })
    }

    /// Gives the notices that no subscriber is there to get. Call it now and then: it also reads the
    /// answers that nobody waits for.
    pub fn take_notices(&self) -> Result<Vec<Error>, Error> {
        let (shared, mut notices) = (&self.sender.0, Vec::new());
        let waited = shared.wait(Purpose::Other, Deadline::Now, |state| {
            while let Poll::Ready(Some(Err(notice))) = shared.next_item(state, self.notices) {
                notices.push(notice);
            }
            !state.core.has_questions() && !state.core.queues.is_served_by_reading(self.notices)
        });
        match waited {
            Ok(_) | Err(Error::TimedOut) => Ok(notices),
            Err(error) => Err(error),
        }
    }

    /// Whether the descriptor is to show all input from now on, which costs the broker a bell.
    pub fn watch(&self, is_watched: bool) -> Result<(), Error> {
        let mut state = self.sender.0.lock()?;
        self.sender.0.is_polled.store(is_watched, Ordering::Relaxed);
        self.sender.0.announce(&mut state);
        Ok(())
    }

    /// Reads what has arrived, and no further than it takes.
    pub fn read_until(&self, mut is_done: impl FnMut() -> bool) {
        let _ = self.sender.0.wait(Purpose::Other, Deadline::Now, |_| is_done());
    }

    /// Reads until `look` finds something. `set_waker` is for when the step ends first.
    async fn until<T>(
        &self,
        deadline: Deadline,
        mut look: impl FnMut(&mut State) -> Poll<T>,
        set_waker: impl Fn(&mut Core, &Waker),
    ) -> Result<T, Error> {
        let shared = &self.sender.0;
        poll_fn(|context| {
            let mut found = Poll::Pending;
            let waited = shared.wait(Purpose::Answer, deadline.min(STEP_END.get()), |state| {
                found = look(state);
                found.is_ready()
            });
            match waited {
                Ok(_) => return found.map(Ok),
                Err(Error::TimedOut) => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
            let mut state = shared.lock()?;
            found = look(&mut state);
            shared.session.transmit(&mut state.core);
            if found.is_ready() {
                return found.map(Ok);
            } else if deadline.has_passed() {
                return Poll::Ready(Err(Error::TimedOut));
            }
            set_waker(&mut state.core, context.waker());
            let room = state.core.has_unsent().then_some(ROOM_INTERVAL);
            pending_until(deadline.min(Deadline::after_optional(room)))
        })
        .await
    }
}

impl Deref for Client {
    type Target = Sender;

    fn deref(&self) -> &Sender {
        &self.sender
    }
}

/// It stays the same through reconnections.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.0.poller.as_fd()
    }
}
