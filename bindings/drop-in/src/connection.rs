//! One connection of a `fims` object, from `Connect` to `Close`.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fims_client::cipher::Scheme;
use fims_client::{Error, Features, Frame, Message, Options, Sender, Subscription};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::descriptor::Descriptor;
use crate::receiving::{Deadline, ENDED, Receiver, TIMED_OUT};
use crate::report;

/// How long `Subscribe` waits for a broker that is restarting.
const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ObjectClient {
    sender: Sender,
    /// The descriptor's thread takes it for good.
    receiver: Arc<Mutex<Option<Receiver>>>,
    descriptor: OnceLock<Descriptor>,
    /// Held while the descriptor is made.
    opening: Mutex<()>,
    reconnects: bool,
    is_closed: AtomicBool,
    send_only: SendOnly,
}

/// A program that has not subscribed has no reason to receive, so its sends look for its denials.
#[derive(Default)]
struct SendOnly {
    is_over: AtomicBool,
    /// Held during a look, which must end before a message can come.
    looking: Mutex<()>,
    sends: AtomicU8,
    looked_in_second: AtomicI64,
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
        let options = Options::new(name).without_features(unused);
        let client = options.reconnect(reconnects).connect();
        let client = client.map_err(|error| report::failure("Connect", &error))?;
        Ok(Self {
            sender: client.sender(),
            receiver: Arc::new(Mutex::new(Some(Receiver { client, reconnects }))),
            descriptor: OnceLock::new(),
            opening: Mutex::new(()),
            reconnects,
            is_closed: AtomicBool::new(false),
            send_only: SendOnly::default(),
        })
    }

    pub fn is_connected(&self) -> bool {
        !self.is_closed.load(Relaxed) && !self.descriptor.get().is_some_and(Descriptor::is_at_end)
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
        self.send_only.is_over.store(true, Relaxed);
        drop(self.send_only.looking.lock());
        let attempt = || self.sender.subscribe(list.iter().copied());
        let outcome = match attempt() {
            Err(Error::Disconnected) if self.reconnects => {
                self.sender.wait_until_connected(RETURN_TIMEOUT).and_then(|()| attempt())
            }
            outcome => outcome,
        };
        outcome.map_err(|error| self.fail("Subscribe", &error))
    }

    #[inline]
    pub fn send(&self, message: &Message<'_>) -> Result<(), Errno> {
        if !self.send_only.is_over.load(Relaxed) && self.send_only.is_look_due() {
            self.look_for_denials();
        }
        self.sender.try_send(message).map_err(|error| self.fail("Send", &error))
    }

    /// Lends the next message to `take`.
    #[inline]
    pub fn receive<T>(
        &self,
        deadline: Deadline,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        if self.is_closed.load(Relaxed) {
            return Err(Errno::NOTCONN);
        }
        let received = self.receive_from_either(deadline, take);
        if matches!(received, Err(ENDED)) {
            self.close();
        }
        received
    }

    /// The first call starts a thread, which forwards all messages to the descriptor from then on.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>, Errno> {
        let _opening = self.opening.lock();
        if self.descriptor.get().is_none() {
            let descriptor = Descriptor::open(self.receiver.clone(), self.scheme())
                .map_err(|error| report::failure("get_socket", &error.into()))?;
            self.descriptor.get_or_init(|| descriptor);
        }
        Ok(self.descriptor.wait().as_fd())
    }

    pub fn has_descriptor(&self) -> bool {
        self.descriptor.get().is_some()
    }

    /// Ends the calls of other threads too. The descriptor stays open until the drop, so that its
    /// number cannot pass to another file while the program still reads it.
    pub fn close(&self) {
        if !self.is_closed.swap(true, Relaxed) {
            self.look_for_denials();
            self.sender.close();
            self.descriptor.get().into_iter().for_each(Descriptor::shut_down);
            report::summarise();
        }
    }

    #[inline]
    fn receive_from_either<T>(
        &self,
        mut deadline: Deadline,
        take: impl FnOnce(&Frame<'_>) -> T,
    ) -> Result<T, Errno> {
        if !self.has_descriptor() {
            let mut receiver = match self.receiver.try_lock() {
                Some(receiver) => receiver,
                None => match deadline.instant() {
                    Some(instant) => self.receiver.try_lock_until(instant).ok_or(TIMED_OUT)?,
                    None => self.receiver.lock(),
                },
            };
            if let Some(receiver) = receiver.as_mut().filter(|_| !self.has_descriptor()) {
                return receiver.receive(deadline, take);
            }
        }
        self.descriptor.wait().receive(deadline, take)
    }

    #[cold]
    fn look_for_denials(&self) {
        if let Some(_looking) = self.send_only.looking.try_lock()
            && !self.send_only.is_over.load(Relaxed)
            && let Some(mut receiver) = self.receiver.try_lock()
            && let Some(receiver) = &mut *receiver
        {
            // If the connection has ended, the send finds that out too.
            receiver.report_notices();
        }
    }

    /// Reports a failure, and closes the connection unless the call alone was at fault.
    #[cold]
    fn fail(&self, call: &str, error: &Error) -> Errno {
        match error {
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
        self.close();
    }
}

impl SendOnly {
    /// Once a second, and every 256 sends, as a broker ends a client that leaves too many unread.
    /// Threads may overwrite one another's counts, which only moves the look.
    #[inline]
    fn is_look_due(&self) -> bool {
        let (sends, second) = (
            self.sends.load(Relaxed).wrapping_add(1),
            clock_gettime(ClockId::MonotonicCoarse).tv_sec,
        );
        self.sends.store(sends, Relaxed);
        let is_due = sends == 0 || self.looked_in_second.load(Relaxed) != second;
        self.looked_in_second.store(second, Relaxed);
        is_due
    }
}
