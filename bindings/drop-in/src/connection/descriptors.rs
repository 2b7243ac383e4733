//! A connection's descriptor: opening it, and serving the calls that are given only its number.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};

use arc_swap::ArcSwap;
use fims_client::{Error, Features, Frame};
use fims_os::guest::cancellation;
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::{Input, ObjectClient, lock};
use crate::descriptor::Descriptor;
use crate::far_end::FarEnd;
use crate::receiving::FORKED;
use crate::report;
use crate::watcher::{Events, Watcher};

/// The connections that have given a descriptor out, the latest first.
static GIVEN: LazyLock<ArcSwap<Vec<Weak<ObjectClient>>>> = LazyLock::new(ArcSwap::default);

impl ObjectClient {
    /// From the first call on, all messages go there.
    pub fn descriptor(self: &Arc<Self>) -> Result<RawFd, Errno> {
        self.enter_process()?;
        if self.descriptor.get().is_none() {
            cancellation::deferred(|| self.open_descriptor(None))?;
        }
        Ok(self.descriptor.wait().as_fd().as_raw_fd())
    }

    /// Offers `visit` each connection that has this descriptor, or any, until it gives something.
    pub fn find<T>(
        number: Option<RawFd>,
        mut visit: impl FnMut(Arc<Self>) -> Option<T>,
    ) -> Option<T> {
        let has_it = |it: &Arc<Self>| {
            let own = it.descriptor.get().map(|descriptor| descriptor.as_fd().as_raw_fd());
            own.is_some() && (number.is_none() || number == own)
        };
        GIVEN.load().iter().filter_map(Weak::upgrade).filter(has_it).find_map(&mut visit)
    }

    /// For a program that is about to read its descriptor. Gives a packet that must come first.
    pub fn prepare_read(&self) -> Option<Vec<u8>> {
        self.enter_process().ok()?;
        self.look_if_due();
        self.next_held()
    }

    /// Lends `take` the plain body of a frame that the program has read from its descriptor.
    pub fn open_body<T>(
        &self,
        frame: Frame<'_>,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, Error> {
        match self.enter_process() {
            Ok(()) => Ok(take(lock(&self.descriptor.wait().opener).open(frame)?.body)),
            Err(_) => Ok(take(self.sender.decryptor().decrypt(frame)?)),
        }
    }

    /// For a program that has read its descriptor, perhaps with no other call of the library's.
    pub fn follow_read(&self) {
        if self.enter_process().is_ok() {
            self.look_if_due();
            self.refill();
        }
    }

    /// One turn of the [`Watcher`], unless that is to end.
    pub(crate) fn watch(&self) -> Option<Events> {
        let _asking = lock(&self.asking);
        let input = &mut *lock(&self.input);
        self.tend(input).ok()?;
        let far_end = input.far_end.as_ref()?;
        far_end.forward_written(&input.receiver);
        let written = if far_end.is_forwarding() { PollFlags::IN } else { PollFlags::empty() };
        Some(match input.held.packets.is_empty() {
            true => [PollFlags::IN, written],
            false => [PollFlags::empty(), written | PollFlags::OUT],
        })
    }

    pub(super) fn open_descriptor(
        self: &Arc<Self>,
        predecessor: Option<&Descriptor>,
    ) -> Result<(), Errno> {
        let (_asking, input) = (lock(&self.asking), &mut *lock(&self.input));
        if self.descriptor.get().is_some() {
            return Ok(());
        }
        let is_direct = !self.reconnects && !self.sender.features().contains(Features::DESCRIPTOR);
        let mut open = || {
            self.sender.claim()?;
            let (far_end, socket) = if is_direct {
                // A client with a waker leaves the socket's time-out to the program.
                input.receiver.client.waker()?;
                (None, input.receiver.client.duplicate_socket()?)
            } else {
                FarEnd::open(&mut input.receiver).map(|(far, near)| (Some(far), near))?
            };
            Ok((far_end, Descriptor::new(socket, is_direct, &self.sender, predecessor)?))
        };
        let descriptor;
        (input.far_end, descriptor) = open().map_err(|error| match error {
            Error::Forked => FORKED,
            error => report::failure("get_socket", &error),
        })?;
        self.descriptor.get_or_init(|| descriptor);
        GIVEN.rcu(|given| {
            let others = given.iter().filter(|it| it.strong_count() > 0).cloned();
            [Arc::downgrade(self)].into_iter().chain(others).collect::<Vec<_>>()
        });
        if is_direct {
            self.hold_what_was_read(input);
        }
        let goes_on = self.tend(input).is_ok();
        self.looks.store(goes_on && !is_direct && !self.reconnects, Relaxed);
        self.watch_from_this_process(input)
    }

    pub(super) fn watch_from_this_process(&self, input: &mut Input) -> Result<(), Errno> {
        if self.reconnects
            && !input.watcher.as_ref().is_some_and(Watcher::is_running)
            && let Some(far_end) = input.far_end.as_ref().and_then(|it| it.socket.as_ref())
            && let Some(own) = GIVEN.load().iter().find(|it| std::ptr::eq(it.as_ptr(), self))
        {
            let started = Watcher::start(own.clone(), &input.receiver.client, far_end);
            input.watcher = Some(started.map_err(|it| report::failure("get_socket", &it.into()))?);
        }
        Ok(())
    }

    /// What was read from the server's own socket cannot be put back.
    pub(super) fn hold_what_was_read(&self, input: &mut Input) {
        let Input { receiver, held, .. } = input;
        let before = held.packets.len();
        while receiver.client.has_read_ahead() {
            if held.take_next(receiver).is_err_and(|error| receiver.pass_over(&error).is_err()) {
                break;
            }
        }
        if let count @ 1.. = held.packets.len() - before {
            log::warn!(
                "{count} messages came ahead of the server's answer to Subscribe; Receive and \
                 recv_raw_message give them, but a read of the descriptor does not"
            );
        }
        self.has_held.store(!held.packets.is_empty(), Relaxed);
    }

    #[inline]
    pub(super) fn next_held(&self) -> Option<Vec<u8>> {
        self.refill();
        if !self.has_held.load(Relaxed) || !self.descriptor.get()?.is_direct {
            return None;
        }
        let packets = &mut lock(&self.input).held.packets;
        self.has_held.store(packets.len() > 1, Relaxed);
        packets.pop_front()
    }

    pub(super) fn tend(&self, input: &mut Input) -> Result<(), Errno> {
        let Input { receiver, held, far_end: Some(far_end), .. } = input else { return Ok(()) };
        if let Err(Error::Forked) = self.sender.claim() {
            // The other process has them too.
            held.packets.clear();
        }
        let outcome = cancellation::deferred(|| far_end.tend(receiver, held));
        self.has_held.store(!held.packets.is_empty(), Relaxed);
        outcome
    }

    /// Writes held messages to the pair, which the program may have made room in.
    #[inline]
    fn refill(&self) {
        if self.has_held.load(Relaxed) && !self.reconnects {
            let _ = self.tend(&mut lock(&self.input));
        }
    }
}
