use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use fims_wire::MESSAGE_BYTES_MAX;
use fims_wire::extension::Features;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::AsyncSession;
use super::task::{Task, off_thread};
use crate::cipher::Scheme;
use crate::deadline::Deadline;
use crate::logic::{Core, Question, WaitId};
use crate::session::{Batcher, Connector, ResponderWait, Session};
use crate::transport::{self, Connection};
use crate::{Error, Message, Options};

/// An async client. Clones share one connection and can go to any thread. It closes when the last
/// clone, [`Subscriber`](super::Subscriber) and [`Incoming`](super::Incoming) is dropped.
#[derive(Clone)]
pub struct Client(Arc<Handle>);

struct Handle(Arc<AsyncSession>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// A wait that is given up on drop.
#[derive(Debug)]
pub struct Wait {
    pub client: Client,
    pub wait_id: WaitId,
    pub deadline: Deadline,
}

impl Client {
    /// Connects, and reads through the current tokio runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O and time enabled.
    pub async fn connect(options: &Options) -> Result<Self, Error> {
        let (client, task) = Self::open(options).await?;
        tokio::spawn(task.into_future::<transport::TokioReader>());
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
        let (client, task) = Self::open(options).await?;
        tokio_uring::spawn(task.into_future::<transport::UringReader>());
        Ok(client)
    }

    /// Sends at once, without copying a plain body. It waits while the lane or socket is full, up to the
    /// [send time-out](Options::send_timeout), and fails while there is no connection.
    pub async fn send(&self, message: &Message<'_>) -> Result<(), Error> {
        self.send_on(&self.shared().session.connection(), message).await
    }

    /// As [`send`](Self::send), but fails with [`Full`](Error::Full) instead of waiting. It does not
    /// queue behind sends that are waiting.
    pub fn try_send(&self, message: &Message<'_>) -> Result<(), Error> {
        let session = &self.shared().session;
        session.send(&session.connection(), &[], message, Deadline::Now)
    }

    /// Sends the messages in order, gathered into packets if [`Features::BATCH`] was granted. The
    /// send time-out is for them all. After an error, or if it is cancelled, some first part of
    /// them has been sent.
    pub async fn send_batch(&self, messages: &[Message<'_>]) -> Result<(), Error> {
        let session = &self.shared().session;
        self.in_turn(async {
            let mut batcher = Batcher::new(session);
            let connection = batcher.connection.clone();
            for message in messages {
                // The rest must not leave on another connection, with a hole before it.
                if connection.is_down() {
                    return Err(connection.down_error());
                }
                when_room(&connection, || batcher.send(session, message, || Deadline::Now)).await?;
            }
            when_room(&connection, || batcher.flush(session, Deadline::Now)).await
        })
        .await
    }

    /// Returns when the broker has routed all that this connection sent before. Needs
    /// [`Features::FLUSH`].
    pub async fn flush(&self) -> Result<(), Error> {
        self.ask(Question::Flush).await.map(drop)
    }

    /// The broker's counters. Needs [`Features::STATS`].
    #[cfg(feature = "stats")]
    pub async fn stats(&self) -> Result<crate::Stats, Error> {
        serde_json::from_slice(&self.ask(Question::Stats).await?).map_err(|_| Error::BadAnswer)
    }

    /// Returns when there is a connection with its subscriptions, as far as is known. With a zero
    /// time-out it only looks.
    pub async fn wait_until_connected(&self, timeout: Duration) -> Result<(), Error> {
        let shared = self.shared();
        shared.session.fork.check()?;
        let settled = async {
            loop {
                let changed = shared.connection_changed.notified();
                if !shared.session.connection().is_down() || shared.core.lock().has_ended() {
                    return;
                }
                changed.await;
            }
        };
        let _ = tokio::time::timeout(timeout, settled).await;
        shared.session.check_connected()
    }

    /// Returns as soon as a request to this URI would have a responder, as
    /// [`Sender::wait_for_responder`](crate::Sender::wait_for_responder) does.
    pub async fn wait_for_responder(
        &self,
        uri: impl AsRef<[u8]>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let wait = ResponderWait::new(uri.as_ref(), timeout)?;
        loop {
            let (question, deadline) = wait.question(self.shared().session.options.answer_timeout);
            let answer = self.ask_within(question, deadline).await;
            let has_ended = self.shared().lock()?.has_ended();
            let Some(delay) = wait.judge(answer, has_ended)? else { return Ok(()) };
            tokio::time::sleep(delay).await;
        }
    }

    /// Ends the connection for good, for all clones. What has been sent is still routed. Calls that
    /// are waiting, and later ones, fail with [`Closed`](Error::Closed). Each subscriber's stream
    /// ends after what the client had already read.
    pub fn close(&self) {
        let shared = self.shared();
        if let Ok(mut core) = shared.lock() {
            shared.session.close(&mut core);
            shared.connection_changed.notify_waiters();
        }
    }

    /// The largest frame that can be sent: its 12-byte header, strings and plain body together.
    pub fn max_message_size(&self) -> usize {
        let session = &self.shared().session;
        session.message_bytes_max(&session.connection())
    }

    /// Whether it has a key, of either kind.
    pub fn is_keyed(&self) -> bool {
        !matches!(self.shared().session.scheme, Scheme::Plain)
    }

    /// The extensions that the broker granted.
    pub fn features(&self) -> Features {
        self.shared().session.connection().negotiated.features
    }

    /// Whether its messages go through a [lane](Options::lane).
    pub fn has_lane(&self) -> bool {
        self.shared().session.connection().has_lane()
    }

    #[cfg(feature = "flow")]
    pub(crate) fn process_name(&self) -> &[u8] {
        &self.shared().session.options.process_name
    }

    pub(super) fn shared(&self) -> &AsyncSession {
        &self.0.0
    }

    pub(super) async fn ask(&self, question: Question) -> Result<Vec<u8>, Error> {
        self.ask_within(question, Deadline::after(self.shared().session.options.answer_timeout))
            .await
    }

    pub(super) async fn ask_within(
        &self,
        question: Question,
        deadline: Deadline,
    ) -> Result<Vec<u8>, Error> {
        let wait_id = self.shared().with_core(|core| core.ask(question))?;
        Wait { client: self.clone(), wait_id, deadline }.outcome().await
    }

    /// A write on the ring could not be taken back, so both runtimes send directly.
    pub(super) async fn send_on(
        &self,
        connection: &Connection,
        message: &Message<'_>,
    ) -> Result<(), Error> {
        let session = &self.shared().session;
        self.in_turn(when_room(connection, || {
            session.send(connection, &[], message, Deadline::Now)
        }))
        .await
    }

    /// Runs a send after those that came before it, and within the send time-out.
    async fn in_turn(&self, send: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        let AsyncSession { session, sending, .. } = self.shared();
        session.fork.check()?;
        let send = async {
            let _turn = sending.lock().await;
            send.await
        };
        match session.options.send_timeout {
            None => send.await,
            Some(timeout) => tokio::time::timeout(timeout, send).await.unwrap_or(Err(Error::Full)),
        }
    }

    async fn open(options: &Options) -> Result<(Self, Task), Error> {
        let (session, core) = connect(options.clone()).await?;
        let shared = Arc::new(AsyncSession {
            session,
            core: Mutex::new(core),
            buffer: vec![0; MESSAGE_BYTES_MAX].into(),
            sending: tokio::sync::Mutex::new(()),
            has_unsent: Notify::new(),
            wants_input: Notify::new(),
            connection_changed: Notify::new(),
        });
        crate::fork::register(Arc::<AsyncSession>::downgrade(&shared))?;
        Ok((Self(Arc::new(Handle(shared.clone()))), Task(shared)))
    }
}

impl crate::fork::Registered for AsyncSession {
    fn before_fork(&self) {
        self.session.share();
    }
}

impl Wait {
    pub async fn outcome(self) -> Result<Vec<u8>, Error> {
        let (shared, wait_id) = (self.client.shared(), self.wait_id);
        shared.session.fork.check()?;
        let outcome = poll_fn(|context| {
            let look = |core: &mut Core| core.poll_outcome(wait_id);
            let set_waker = |core: &mut Core, waker: &_| core.set_waker(wait_id, waker);
            shared.with_core(|core| shared.poll_reading(core, context, look, set_waker))?
        });
        let outcome =
            tokio::time::timeout(self.deadline.left().unwrap_or(Duration::MAX), outcome).await;
        outcome.unwrap_or_else(|_| Err(shared.with_core(|core| core.abandon(wait_id))?))
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let _ = self.client.shared().with_core(|core| core.abandon(self.wait_id));
    }
}

/// The waits between attempts are the runtime's, so that dropping the future ends the attempts.
async fn connect(options: Options) -> Result<(Session, Core), Error> {
    let mut connector = off_thread(move || Connector::new(&options)).await?;
    loop {
        let outcome;
        (outcome, connector) = off_thread(move || Ok((connector.attempt(), connector))).await?;
        let Err(failure) = outcome else { return outcome };
        let Some(delay) = connector.delay_after(&failure) else { return Err(failure) };
        tokio::time::sleep(delay).await;
        if connector.is_out_of_time() {
            return Err(failure);
        }
    }
}

async fn when_room(
    connection: &Connection,
    mut send: impl FnMut() -> Result<(), Error>,
) -> Result<(), Error> {
    loop {
        match send() {
            Err(Error::Full) => connection.room().await?,
            outcome => return outcome,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Client").field(&self.shared().session.options).finish()
    }
}
