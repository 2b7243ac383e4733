use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fims_wire::extension::Features;
use fims_wire::subscription::Subscription;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::sync::Notify;

use super::driver::{Driver, off_thread};
use super::reply::Awaited;
use super::{PendingReply, Shared, Subscriber, readers, until};
use crate::line::{Deadline, Gather, Line, Link};
use crate::logic::{Ask, Scheme};
use crate::{Error, Message, Options, OwnedFrame};

/// An async client. Clones share one connection and can go to any thread. It closes when the last
/// clone, [`Subscriber`] and [`Incoming`](super::Incoming) is dropped.
#[derive(Clone)]
pub struct Client(Arc<Handle>);

struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Client {
    /// Connects, and reads through the current tokio runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O and time enabled.
    pub async fn connect(options: &Options) -> Result<Self, Error> {
        let (client, driver) = Self::open(options).await?;
        tokio::spawn(driver.run::<readers::Polled>());
        Ok(client)
    }

    /// Connects, and reads through the current `tokio-uring` runtime's ring. That runtime submits
    /// a read only when it has no task to run, so a task that never waits keeps messages out.
    ///
    /// # Panics
    ///
    /// Outside a `tokio-uring` runtime.
    #[cfg(feature = "tokio-uring")]
    pub async fn connect_uring(options: &Options) -> Result<Self, Error> {
        let (client, driver) = Self::open(options).await?;
        tokio_uring::spawn(driver.run::<readers::Ring>());
        Ok(client)
    }

    /// Sends at once, without copying a plain body. It waits while the socket is full, and fails
    /// while there is no connection.
    pub async fn send(&self, message: &Message<'_>) -> Result<(), Error> {
        self.send_on(&self.shared().line.link(), message).await
    }

    /// Sends the messages in order, gathered into packets if [`Features::BATCH`] was granted. After
    /// an error, or if it is cancelled, some first part of them has been sent.
    pub async fn send_batch(&self, messages: &[Message<'_>]) -> Result<(), Error> {
        let Shared { line, sending, .. } = self.shared();
        let _turn = sending.lock().await;
        let mut gather = Gather::new(line);
        let link = gather.link.clone();
        for message in messages {
            // The rest must not leave on another connection, with a hole before it.
            if link.is_down() {
                return Err(Error::Disconnected);
            }
            when_room(&link, || gather.send(line, message, Deadline::Now)).await?;
        }
        when_room(&link, || gather.flush(Deadline::Now)).await
    }

    /// Sends the message with a replyto of its own and awaits the first reply, as
    /// [`Sender::request`](crate::Sender::request) does. Any number can be in flight.
    pub async fn request(
        &self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<OwnedFrame, Error> {
        self.start_request(message, timeout).await?.wait().await
    }

    /// Returns when a [request](Self::request) has been sent, so that what follows keeps its order
    /// without waiting for the reply. The time-out counts from now.
    pub async fn start_request(
        &self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<PendingReply, Error> {
        let (shared, deadline) = (self.shared(), Deadline::after(timeout));
        let send = async {
            let subscription = shared.core.lock().reply_subscription();
            if let Some(ask) = subscription {
                self.ask_within(ask, deadline).await?;
            }
            let link = shared.line.link();
            let (ticket, replyto) = shared.with_core(|core| core.call())?;
            let awaited = Awaited { client: self.clone(), ticket, deadline };
            self.send_on(&link, &message.replyto(&replyto)).await.map(|()| PendingReply(awaited))
        };
        tokio::time::timeout(timeout, send).await.map_err(|_| Error::TimedOut)?
    }

    /// Adds a subscription, and returns when it is live. Where subscriptions overlap, each gets
    /// its own copy of a message.
    pub async fn subscribe<'a>(
        &self,
        subscription: impl Into<Subscription<'a>>,
    ) -> Result<Subscriber, Error> {
        self.subscribe_all([subscription.into()]).await
    }

    /// Adds several subscriptions that share one stream, which gets a message once however many
    /// of them match it.
    pub async fn subscribe_all<'a>(
        &self,
        list: impl IntoIterator<Item = impl Into<Subscription<'a>>>,
    ) -> Result<Subscriber, Error> {
        let list: Vec<_> = list.into_iter().map(Into::into).collect();
        let queue = self.shared().with_core(|core| core.queues.open(Some(&list)));
        let mut subscriber = Subscriber::new(self.clone(), queue);
        subscriber.resubscribe(list).await.map(|()| subscriber)
    }

    /// Returns when the broker has routed all that this connection sent before. Needs
    /// [`Features::FLUSH`].
    pub async fn flush(&self) -> Result<(), Error> {
        self.ask(Ask::Flush).await.map(drop)
    }

    /// The broker's counters. Needs [`Features::STATS`].
    #[cfg(feature = "stats")]
    pub async fn stats(&self) -> Result<crate::Stats, Error> {
        serde_json::from_slice(&self.ask(Ask::Stats).await?).map_err(|_| Error::BadAnswer)
    }

    /// Returns when there is a connection with its subscriptions, as far as is known. With a zero
    /// time-out it only looks.
    pub async fn wait_until_connected(&self, timeout: Duration) -> Result<(), Error> {
        let shared = self.shared();
        let is_connected = async {
            loop {
                let changed = shared.connection_changed.notified();
                let is_up = !shared.line.link().is_down();
                if is_up || shared.core.lock().is_closed() {
                    return is_up;
                }
                changed.await;
            }
        };
        let is_connected = tokio::time::timeout(timeout, is_connected).await.unwrap_or(false);
        is_connected.then_some(()).ok_or(Error::Disconnected)
    }

    /// The largest frame that can be sent: its 12-byte header, strings and plain body together.
    pub fn max_message_size(&self) -> usize {
        let line = &self.shared().line;
        line.message_bytes_max(&line.link())
    }

    /// Whether it has a key, of either kind.
    pub fn is_keyed(&self) -> bool {
        !matches!(self.shared().line.scheme, Scheme::Plain)
    }

    /// The extensions that the broker granted.
    pub fn features(&self) -> Features {
        self.shared().line.link().terms.features
    }

    #[cfg(feature = "flow")]
    pub(crate) fn process_name(&self) -> &[u8] {
        &self.shared().line.options.process_name
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.0
    }

    pub(super) async fn ask(&self, ask: Ask) -> Result<Vec<u8>, Error> {
        self.ask_within(ask, Deadline::after(self.shared().line.options.answer_timeout)).await
    }

    async fn ask_within(&self, ask: Ask, deadline: Deadline) -> Result<Vec<u8>, Error> {
        let ticket = self.shared().with_core(|core| core.ask(ask));
        Awaited { client: self.clone(), ticket, deadline }.outcome().await
    }

    /// A write on the ring could not be taken back, so both runtimes send directly.
    async fn send_on(&self, link: &Link, message: &Message<'_>) -> Result<(), Error> {
        let Shared { line, sending, .. } = self.shared();
        let _turn = sending.lock().await;
        when_room(link, || line.send(link, &[], message, Deadline::Now)).await
    }

    async fn open(options: &Options) -> Result<(Self, Driver), Error> {
        let options = options.clone();
        let (line, core) = off_thread(move || Line::open(&options)).await?;
        let shared = Arc::new(Shared {
            line,
            core: Mutex::new(core),
            sending: tokio::sync::Mutex::new(()),
            has_unsent: Notify::new(),
            wants_input: Notify::new(),
            connection_changed: Notify::new(),
        });
        Ok((Self(Arc::new(Handle(shared.clone()))), Driver(shared)))
    }
}

async fn when_room(link: &Link, mut send: impl FnMut() -> Result<(), Error>) -> Result<(), Error> {
    loop {
        match send() {
            Err(Error::TimedOut) => until(link, Interest::WRITABLE).await?,
            outcome => return outcome,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Client").field(&self.shared().line.options).finish()
    }
}
