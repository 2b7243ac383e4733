//! One connection of a `fims` object, from `Connect` to `Close`.
//!
//! A signal handler may send or close while its thread is anywhere in here, so those two calls only
//! ever try this module's locks.

mod descriptors;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use fims_client::cipher::Scheme;
use fims_client::{Error, Features, Frame, Message, Options, Sender, Subscription};
use fims_os::guest::cancellation::{self, Deferral};
use fims_os::guest::{Entry, forks};
use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::descriptor::Descriptor;
use crate::far_end::{FarEnd, Held};
use crate::receiving::{Deadline, ENDED, FORKED, Receiver, Wait};
use crate::report;
use crate::watcher::Watcher;

/// How long `Subscribe` waits for a broker that is restarting.
const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ObjectClient {
    sender: Sender,
    input: Mutex<Input>,
    descriptor: OnceLock<Descriptor>,
    /// Held while the broker is asked, and during a look, which must end before a message can come.
    asking: Mutex<()>,
    /// Whether [`Input::held`] has anything.
    has_held: AtomicBool,
    /// Whether calls look for notices, as no receive would come upon them.
    looks: AtomicBool,
    /// The kernel tick of the last look, and the count of forks then.
    looked_at: AtomicI64,
    forks_at_look: AtomicUsize,
    /// Of the process whose threads may be holding the locks.
    generation: AtomicUsize,
    /// For a [successor](Self::successor): the options, and each URI with its `pub_only`.
    options: Options,
    subscriptions: ArcSwap<Vec<(Vec<u8>, bool)>>,
    reconnects: bool,
    is_keyed: bool,
    is_closed: AtomicBool,
    dropping: Option<Deferral>,
}

struct Input {
    receiver: Receiver,
    held: Held,
    far_end: Option<FarEnd>,
    watcher: Option<Watcher>,
}

/// Whether `FIMS_RECONNECT` asks for it.
pub fn wants_reconnection() -> bool {
    let value = std::env::var_os("FIMS_RECONNECT").unwrap_or_default();
    ["1", "on", "yes", "true"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
}

impl ObjectClient {
    /// It starts a thread if it is to reconnect.
    pub fn open(name: &[u8], reconnects: bool) -> Result<Self, Errno> {
        report::show_the_clients_warnings();
        // Without patterns, `Subscribe` refuses a `*` as the original's does.
        let unused =
            Features::NO_RESPONDERS | Features::FLUSH | Features::PATTERNS | Features::WAIT;
        let options = Options::new(name).without_features(unused).reconnect(reconnects);
        Self::connect(options.drop_in(), reconnects)
    }

    /// After a call has failed with [`FORKED`]: a connection like this one, of this process's own.
    pub fn successor(&self) -> Result<Arc<Self>, Errno> {
        let successor = Arc::new(Self::connect(self.options.clone(), self.reconnects)?);
        if let Some(descriptor) = self.descriptor.get() {
            successor.open_descriptor(Some(descriptor))?;
        }
        let list = self.subscriptions.load();
        let list: Vec<_> = (list.iter())
            .map(|(uri, pub_only)| Subscription { pub_only: *pub_only, ..Subscription::to(uri) })
            .collect();
        if !list.is_empty() {
            successor.subscribe(&list)?;
            log::warn!(
                "another process has gone on receiving since a fork, so this one has connected \
                 again, and has missed what was sent before"
            );
        }
        Ok(successor)
    }

    pub fn is_connected(&self) -> bool {
        !self.is_closed.load(Relaxed)
    }

    pub fn scheme(&self) -> &Scheme {
        self.sender.scheme()
    }

    /// The largest frame as it is on the bus, which is what programs size their buffers by.
    pub fn frame_bytes_max(&self) -> usize {
        self.sender.max_message_size() + self.scheme().encryptor().overhead_bytes()
    }

    pub fn subscribe(&self, list: &[Subscription<'_>]) -> Result<(), Errno> {
        if list.is_empty() {
            return Err(report::refusal("Subscribe", "the list is empty", Errno::INVAL));
        }
        let _deferral = Deferral::begin();
        self.enter_process()?;
        self.look();
        let asking = lock(&self.asking);
        self.looks.fetch_and(self.descriptor.get().is_some(), Relaxed);
        // The answer comes among the messages there.
        let direct = self.descriptor.get().filter(|it| it.is_direct).map(Descriptor::lock_input);
        let attempt = || self.sender.subscribe(list.iter().copied());
        let outcome = match attempt() {
            Err(Error::Disconnected) if self.reconnects => {
                self.sender.wait_until_connected(RETURN_TIMEOUT).and_then(|()| attempt())
            }
            outcome => outcome,
        };
        if outcome.is_ok() {
            let entries = list.iter().map(|entry| (entry.uri.to_vec(), entry.pub_only));
            self.subscriptions.store(Arc::new(entries.collect()));
        }
        direct.iter().for_each(|_| self.hold_what_was_read(&mut lock(&self.input)));
        drop((direct, asking));
        outcome.map_err(|error| self.fail("Subscribe", &error))
    }

    #[inline]
    pub fn send(&self, message: &Message<'_>) -> Result<(), Errno> {
        self.look_if_due();
        // Drawing a salt is a cancellation point.
        let _deferral = self.is_keyed.then(Deferral::begin);
        self.sender.try_send(message).or_else(|error| self.fail_to_send(&error))
    }

    /// Lends the next message to `take`.
    #[inline]
    pub fn receive<T>(
        &self,
        deadline: Deadline,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        self.receive_step(&mut Wait::whole(deadline), take)
    }

    /// The same, for one step of a wait.
    #[inline]
    pub fn receive_step<T>(
        &self,
        wait: &mut Wait,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        if self.is_closed.load(Relaxed) {
            return Err(Errno::NOTCONN);
        }
        self.enter_process()?;
        let received = self.receive_from_either(wait, take);
        if matches!(received, Err(ENDED)) {
            self.close();
        }
        received
    }

    /// Ends the calls of other threads too. The descriptor stays open until the drop, so that its
    /// number cannot pass to another file while the program still reads it.
    #[cold]
    pub fn close(&self) {
        if !self.is_closed.swap(true, Relaxed) {
            // A look would keep the connection from a child that is to go on with it.
            if self.forks_at_look.load(Relaxed) == forks::count() {
                self.look();
            }
            cancellation::deferred(|| self.sender.close_when_taken());
            self.descriptor.get().into_iter().for_each(Descriptor::shut_down);
            report::summarise();
        }
    }

    fn connect(options: Options, reconnects: bool) -> Result<Self, Errno> {
        let client = options.connect().map_err(|error| report::failure("Connect", &error))?;
        let (sender, held) = (client.sender(), Held::new(client.scheme().encryptor()));
        let receiver = Receiver { client, reconnects };
        Ok(Self {
            is_keyed: sender.is_keyed(),
            sender,
            input: Mutex::new(Input { receiver, held, far_end: None, watcher: None }),
            descriptor: OnceLock::new(),
            asking: Mutex::new(()),
            has_held: false.into(),
            looks: true.into(),
            looked_at: 0.into(),
            forks_at_look: forks::count().into(),
            generation: forks::generation().into(),
            options,
            subscriptions: ArcSwap::default(),
            reconnects,
            is_closed: false.into(),
            dropping: None,
        })
    }

    #[inline]
    fn receive_from_either<T>(
        &self,
        wait: &mut Wait,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        if self.descriptor.get().is_none() {
            let mut input = self.input.try_lock().map_or_else(|| self.await_input(wait), Ok)?;
            if self.descriptor.get().is_none() {
                return input.receiver.receive(wait, take);
            }
        }
        self.look_if_due();
        self.descriptor.wait().receive(wait, || self.next_held(), take)
    }

    #[cold]
    fn await_input(&self, wait: &mut Wait) -> Result<MutexGuard<'_, Input>, Errno> {
        let _entry = Entry::begin();
        match wait.step_end() {
            Some(end) => self.input.try_lock_until(end).ok_or_else(|| wait.end_step()),
            None => Ok(self.input.lock()),
        }
    }

    #[inline(always)]
    fn enter_process(&self) -> Result<(), Errno> {
        if self.is_in_own_process() { Ok(()) } else { self.enter_child() }
    }

    #[inline(always)]
    fn is_in_own_process(&self) -> bool {
        self.generation.load(Relaxed) == forks::generation()
    }

    /// A lock that a thread of the parent held at the fork is held here for good.
    #[cold]
    fn enter_child(&self) -> Result<(), Errno> {
        let is_locked = self.input.is_locked()
            || self.asking.is_locked()
            || self.descriptor.get().is_some_and(Descriptor::is_locked);
        if is_locked {
            return if self.is_in_own_process() { Ok(()) } else { Err(FORKED) };
        }
        // Any process may read the descriptor, but only the one with the client can reconnect.
        let is_shared = self.descriptor.get().is_some() && !self.reconnects;
        let is_claimed = self.sender.claim().is_ok();
        if !is_claimed && !is_shared {
            return Err(FORKED);
        }
        self.generation.store(forks::generation(), Relaxed);
        cancellation::deferred(|| self.watch_from_this_process(&mut lock(&self.input)))
    }

    /// At most once in a kernel tick, so that a stream of calls pays little for it.
    #[inline(always)]
    fn look_if_due(&self) {
        if self.looks.load(Relaxed) {
            let tick = clock_gettime(ClockId::MonotonicCoarse);
            let tick = tick.tv_sec << 30 | tick.tv_nsec as i64;
            if self.looked_at.load(Relaxed) != tick {
                self.looked_at.store(tick, Relaxed);
                self.look();
            }
        }
    }

    /// Reports the notices that have come. If the connection has ended, the call finds that out too.
    #[cold]
    fn look(&self) {
        if !Entry::begin().is_nested()
            && (self.is_in_own_process()
                || self.sender.is_only_user() && self.enter_child().is_ok())
            && let Some(_asking) = self.asking.try_lock()
            && self.looks.load(Relaxed)
            && let Some(mut input) = self.input.try_lock()
        {
            self.forks_at_look.store(forks::count(), Relaxed);
            let looked = match input.far_end {
                Some(_) => self.tend(&mut input),
                None => input.receiver.report_notices(),
            };
            self.looks.store(looked.is_ok(), Relaxed);
        }
    }

    /// The original sends a message with an empty method or URI, and its server skips it.
    #[cold]
    fn fail_to_send(&self, error: &Error) -> Result<(), Errno> {
        let errno = self.fail("Send", error);
        if matches!(error, Error::MissingField(_)) { Ok(()) } else { Err(errno) }
    }

    /// Reports a failure, and closes the connection unless the call alone was at fault.
    #[cold]
    fn fail(&self, call: &str, error: &Error) -> Errno {
        let is_anothers = || !Entry::begin().is_nested() && self.sender.claim().is_err();
        match error {
            Error::Forked => return FORKED,
            Error::Disconnected if self.reconnects && is_anothers() => return FORKED,
            Error::Disconnected if self.reconnects => {
                return report::refusal(call, "the connection is not back yet", Errno::AGAIN);
            }
            Error::Full
            | Error::FieldTooLong(_)
            | Error::MissingField(_)
            | Error::ReservedMethod
            | Error::MessageTooLarge { .. }
            | Error::Subscriptions(_) => {}
            _ => self.close(),
        }
        report::failure(call, error)
    }
}

impl Drop for ObjectClient {
    fn drop(&mut self) {
        self.dropping = Some(Deferral::begin());
        self.close();
    }
}

/// A thread that sleeps for one lock cannot sleep for another in its signal handler.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let _entry = Entry::begin();
    mutex.lock()
}
