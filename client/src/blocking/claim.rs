//! Which process goes on with a client after a `fork`.
//!
//! At the fork both have an exact copy of it, and the first to read or ask anything makes the other's
//! stale. So each takes a ticket for that from a word that they share, and only the first gets one.
//! Sending takes none. A child waits for its parent to leave, so that its use never harms the parent.
//! The [drop-in](super::drop_in) client does not, since the original's library does not.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use fims_os::guest::{self, SharedWord, cancellation, forks};

use super::BlockingSession;
use crate::Error;
use crate::deadline::Deadline;
use crate::fork::{ForkGuard, Registered};

/// How long a child's first call waits for its parent to leave. One in a session of its own is a
/// daemon, whose parent is sure to.
const WAIT: Duration = Duration::from_millis(250);
const DAEMON_WAIT: Duration = Duration::from_secs(3);
const WAIT_INTERVAL: Duration = Duration::from_millis(1);

pub struct Claim {
    /// While this is the count of forks, the client is this process's.
    forks: AtomicUsize,
    /// The process whose threads may be holding the client's locks.
    process: ForkGuard,
    /// Without the word, which takes a page, no child can go on.
    tickets: Option<SharedWord>,
    next_ticket: AtomicU64,
    /// The generation of a process in which a thread is claiming, and of one that has waited.
    claiming_in: AtomicUsize,
    waited_in: AtomicUsize,
    session_id: i32,
    has_given_up: AtomicBool,
}

impl Claim {
    pub fn new(process: ForkGuard) -> Self {
        let (next_ticket, claiming_in, waited_in, has_given_up) = Default::default();
        let (forks, session_id) = (forks::count().into(), forks::session_id());
        let tickets = SharedWord::new().ok();
        Self {
            forks,
            process,
            tickets,
            next_ticket,
            claiming_in,
            waited_in,
            session_id,
            has_given_up,
        }
    }

    /// Whether this process has used the client since its last fork.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        self.forks.load(Acquire) == forks::count()
    }

    pub fn is_inherited(&self) -> bool {
        self.process.is_forked()
    }

    /// Whether another process has used the client since the fork.
    pub fn is_stale(&self) -> bool {
        let is_taken = |word: &SharedWord| word.load(Acquire) != self.next_ticket.load(Relaxed);
        !self.is_settled() && self.tickets.as_ref().map_or(self.is_inherited(), is_taken)
    }

    /// Lets a process that has closed its copy go on looking at that, with no ticket.
    pub fn give_up(&self) {
        self.has_given_up.store(true, Relaxed);
    }

    fn take_ticket(&self) -> bool {
        let Some(word) = &self.tickets else { return !self.is_inherited() };
        let ticket = self.next_ticket.load(Relaxed);
        let is_taken = word.compare_exchange(ticket, ticket + 1, AcqRel, Acquire).is_ok();
        self.next_ticket.store(ticket + u64::from(is_taken), Relaxed);
        is_taken
    }
}

impl BlockingSession {
    /// Fails unless the client is this process's, or can become that.
    #[inline(always)]
    pub(super) fn claim(&self) -> Result<(), Error> {
        if self.claim.is_settled() { Ok(()) } else { self.claim_after_fork() }
    }

    /// Fails unless this child may send.
    #[cold]
    pub(super) fn claim_sending(&self) -> Result<(), Error> {
        if !self.session.options.is_drop_in {
            return self.claim();
        }
        self.session.join();
        Ok(())
    }

    #[cold]
    fn claim_after_fork(&self) -> Result<(), Error> {
        cancellation::deferred(|| {
            if self.claim.is_inherited() && self.session.options.is_drop_in {
                self.session.join();
            } else if self.claim.is_inherited() && !self.has_parent_left() {
                return Err(Error::Forked);
            }
            guest::with_signals_blocked(|| {
                // This is a lock that a further child finds free.
                while self.claim.claiming_in.swap(forks::generation(), AcqRel)
                    == forks::generation()
                {
                    std::thread::sleep(WAIT_INTERVAL);
                }
                let claimed = self.claim_alone();
                self.claim.claiming_in.store(0, Release);
                claimed
            })
        })
    }

    fn claim_alone(&self) -> Result<(), Error> {
        let (claim, count) = (&self.claim, forks::count());
        if claim.is_settled() {
            return Ok(());
        } else if claim.is_inherited() {
            self.adopt()?;
        } else if !claim.has_given_up.load(Relaxed) && !claim.take_ticket() {
            return Err(Error::Forked);
        }
        claim.forks.store(count, Release);
        Ok(())
    }

    /// The parent's other threads are not here to finish what they were doing at the fork.
    fn adopt(&self) -> Result<(), Error> {
        let mut state = self.state.try_lock().ok_or(Error::Forked)?;
        let is_whole = !state.has_waiters() && !self.session.is_decrypting();
        if !is_whole || self.session.connection().is_released() || !self.claim.take_ticket() {
            return Err(Error::Forked);
        }
        self.claim.process.admit();
        self.session.join();
        self.poller.set_signalled(false);
        state.readiness.resume();
        if let Err(error) = self.start_reconnect_thread(&mut state) {
            log::warn!("this forked child will not reconnect: {error}");
        }
        self.announce(&mut state);
        Ok(())
    }

    fn has_parent_left(&self) -> bool {
        let (claim, connection) = (&self.claim, self.session.connection());
        let deadline = Deadline::after(match claim.waited_in.load(Relaxed) {
            waited_in if waited_in == forks::generation() => Duration::ZERO,
            _ if claim.session_id != forks::session_id() => DAEMON_WAIT,
            _ => WAIT,
        });
        while connection.has_other_user() {
            if claim.is_stale() || deadline.has_passed() {
                claim.waited_in.store(forks::generation(), Relaxed);
                return false;
            }
            std::thread::sleep(WAIT_INTERVAL);
        }
        true
    }
}

impl Registered for BlockingSession {
    fn before_fork(&self) {
        self.session.share();
    }

    fn at_exit(&self) {
        self.report_losses();
    }
}
