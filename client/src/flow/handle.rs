use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use fims_wire::envelope;
use flatbuffers::FlatBufferBuilder;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::logic::{Core, Item, Role};
use super::transport::{BufferSink, BufferStream, NextDeadline};
use super::{Delivery, Error, Invalid, Limits, Outgoing, Response, Status, Trace, Transport};
use crate::deadline::Deadline;

/// How long a transport that is being closed may take over its goodbye.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(5);

/// One end of an exchange. Clones share it, and it closes when the last is dropped.
///
/// Every future can be dropped at any await. A cancelled receive loses nothing; a cancelled send
/// may or may not arrive.
#[derive(Clone)]
pub struct Flow(Arc<Handle>);

/// What came, in one of the two forms.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Received {
    /// A FlatBuffer as its sender finished it, which has not been verified.
    Raw {
        /// Its file identifier.
        identifier: [u8; 4],
        /// All of it.
        buffer: Bytes,
    },
    /// A message from a verified envelope, and the way to respond if it is a call.
    Message(Delivery, Option<Responder>),
}

/// All that is needed to respond to one call, at any later time. If it is dropped instead, or its
/// response cannot be sent, the call fails at once with [`Status::Failed`].
#[derive(Debug)]
#[must_use = "dropping it fails the call"]
pub struct Responder {
    flow: Weak<FlowState>,
    key: u128,
    trace: Option<Trace>,
}

/// A call in flight. If it is dropped, its response is discarded.
#[derive(Debug)]
#[must_use]
pub struct PendingCall {
    flow: Flow,
    key: u128,
    deadline: Deadline,
}

struct Handle(Arc<FlowState>);

struct FlowState {
    core: Mutex<Core>,
    sink: tokio::sync::Mutex<Option<BufferSink>>,
    next_deadline: NextDeadline,
    bytes_max: usize,
    has_items: Notify,
    wants_input: Notify,
    has_unanswered: Notify,
    closed: Notify,
}

impl Flow {
    /// Starts reading the transport, in a task of its own.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new(transport: Transport) -> Self {
        Self::with_limits(transport, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(transport: Transport, limits: Limits) -> Self {
        let Transport { sink, stream, next_deadline, bytes_max, must_be_drained } = transport;
        let shared = Arc::new(FlowState {
            core: Mutex::new(Core::new(limits)),
            sink: tokio::sync::Mutex::new(Some(sink)),
            next_deadline,
            bytes_max,
            has_items: Notify::new(),
            wants_input: Notify::new(),
            has_unanswered: Notify::new(),
            closed: Notify::new(),
        });
        tokio::spawn(Handle(shared.clone()).read(stream, must_be_drained));
        Self(Arc::new(Handle(shared)))
    }

    /// Sends a message that wants no response. It waits while the transport is full.
    pub async fn send(&self, message: Outgoing<'_, '_>) -> Result<(), Error> {
        self.shared().send(message, Role::OneWay, None).await
    }

    /// Sends a finished FlatBuffer as it is. It must have a file identifier of its own.
    pub async fn send_raw(&self, buffer: impl Into<Bytes>) -> Result<(), Error> {
        let (shared, buffer) = (self.shared(), buffer.into());
        match envelope::identifier(&buffer).ok_or(Invalid::NoIdentifier)? {
            envelope::IDENTIFIER => Err(Error::ReservedIdentifier),
            _ if buffer.len() > shared.bytes_max => {
                Err(Error::TooLarge { bytes: buffer.len(), bytes_max: shared.bytes_max })
            }
            _ => shared.send_buffer(|_| Ok(buffer), None).await,
        }
    }

    /// Sends a message and awaits its response. A late one is discarded. On the bus, the call
    /// expires with its time-out.
    pub async fn call(
        &self,
        message: Outgoing<'_, '_>,
        timeout: Duration,
    ) -> Result<Delivery, Error> {
        self.start_call(message, timeout).await?.wait().await
    }

    /// Returns when a [call](Self::call) has been sent, which frees the builder for the next. The
    /// time-out counts from now.
    pub async fn start_call(
        &self,
        message: Outgoing<'_, '_>,
        timeout: Duration,
    ) -> Result<PendingCall, Error> {
        let key = self.shared().with_core(Core::begin_call)?;
        let call = PendingCall { flow: self.clone(), key, deadline: Deadline::after(timeout) };
        let sending = self.shared().send(message, Role::Call(key), call.deadline.instant());
        by(call.deadline, sending).await.map(|()| call)
    }

    /// The next message, or a notice at its place among them. It gives `None` when the transport
    /// has closed and all that came before has been received.
    pub async fn receive(&self) -> Option<Result<Received, Error>> {
        let shared = self.shared();
        let item = loop {
            let has_items = shared.has_items.notified();
            match shared.with_core(|core| (core.next_item(Instant::now), core.is_closed())) {
                (Some(item), _) => break item,
                (None, true) => return None,
                (None, false) => has_items.await,
            }
        };
        Some(match item {
            Item::Raw(identifier, buffer) => Ok(Received::Raw { identifier, buffer }),
            Item::Notice(notice) => Err(notice),
            Item::Message(delivery) => {
                let responder = delivery.header.response_requested.map(|key| Responder {
                    flow: Arc::downgrade(&self.0.0),
                    key,
                    trace: delivery.header.trace,
                });
                Ok(Received::Message(delivery, responder))
            }
        })
    }

    /// Closes the transport, and fails every waiting call.
    pub fn close(&self) {
        self.shared().close();
    }

    fn shared(&self) -> &FlowState {
        &self.0.0
    }
}

impl PendingCall {
    /// Awaits the response, until the call's time-out.
    pub async fn wait(self) -> Result<Delivery, Error> {
        let core = &self.flow.shared().core;
        by(self.deadline, poll_fn(|context| core.lock().poll_call(self.key, context.waker()))).await
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.flow.shared().core.lock().abandon_call(self.key);
    }
}

impl Responder {
    /// Responds with a result. Unless the message has a trace, it continues the request's.
    pub async fn respond(self, message: Outgoing<'_, '_>) -> Result<(), Error> {
        self.send(message, Status::Ok, String::new()).await
    }

    /// Responds with a status alone.
    pub async fn conclude(self, status: Status, reason: impl Into<String>) -> Result<(), Error> {
        self.send(Outgoing::empty(&mut FlatBufferBuilder::new()), status, reason.into()).await
    }

    async fn send(
        mut self,
        message: Outgoing<'_, '_>,
        status: Status,
        reason: String,
    ) -> Result<(), Error> {
        let role = Role::Response(Response { key: self.key, status, reason }, self.trace);
        self.flow.upgrade().ok_or(Error::Closed)?.send(message, role, None).await?;
        self.flow = Weak::new();
        Ok(())
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if let Some(shared) = self.flow.upgrade() {
            shared.core.lock().note_unanswered(self.key, self.trace);
            shared.has_unanswered.notify_one();
        }
    }
}

impl Handle {
    async fn read(self, mut stream: BufferStream, must_be_drained: bool) {
        let shared = &*self.0;
        let reading = async {
            loop {
                while !shared.core.lock().wants_input() {
                    shared.wants_input.notified().await;
                }
                let arrival = stream.next().await.ok_or(Error::Closed)?;
                let mut core = shared.core.lock();
                core.take(arrival);
                if core.has_items() {
                    shared.has_items.notify_waiters();
                }
            }
        };
        let working = async {
            tokio::select! {
                ended = reading => ended,
                ended = shared.fail_unanswered() => ended,
            }
        };
        let _: Result<(), Error> = shared.unless_closed(working).await;
        shared.close();
        let goodbye = async {
            let _ = shared.sink.lock().await.take()?.close().await;
            while must_be_drained && stream.next().await.is_some() {}
            Some(())
        };
        let _ = tokio::time::timeout(GOODBYE_TIMEOUT, goodbye).await;
    }
}

/// Also if the runtime drops the reading task.
impl Drop for Handle {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl FlowState {
    fn with_core<T>(&self, change: impl FnOnce(&mut Core) -> T) -> T {
        let mut core = self.core.lock();
        let wanted_input = core.wants_input();
        let result = change(&mut core);
        if !wanted_input && core.wants_input() {
            self.wants_input.notify_one();
        }
        result
    }

    async fn send(
        &self,
        message: Outgoing<'_, '_>,
        role: Role,
        deadline: Option<Instant>,
    ) -> Result<(), Error> {
        let queued_ns = now_ns();
        let finish =
            |core: &mut Core| core.finish(message, role, [queued_ns, now_ns()], self.bytes_max);
        self.send_buffer(finish, deadline).await
    }

    /// Goes on for as long as it is polled.
    async fn fail_unanswered(&self) -> Result<(), Error> {
        loop {
            let next = self.core.lock().next_unanswered();
            match next {
                // If that cannot be sent, the caller still has its time-out.
                Some(role) => {
                    _ = self.send(Outgoing::empty(&mut FlatBufferBuilder::new()), role, None).await
                }
                None => self.has_unanswered.notified().await,
            }
        }
    }

    /// The buffer is made only when the transport can take it, so numbers leave in order.
    async fn send_buffer(
        &self,
        make: impl FnOnce(&mut Core) -> Result<Bytes, Error>,
        deadline: Option<Instant>,
    ) -> Result<(), Error> {
        self.unless_closed(async {
            let mut sink = self.sink.lock().await;
            let sink = sink.as_mut().ok_or(Error::Closed)?;
            poll_fn(|context| sink.poll_ready_unpin(context)).await?;
            let buffer = make(&mut self.core.lock())?;
            *self.next_deadline.lock() = deadline;
            sink.start_send_unpin(buffer)?;
            sink.flush().await
        })
        .await
    }

    async fn unless_closed(
        &self,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let closed = self.closed.notified();
        if self.core.lock().is_closed() {
            return Err(Error::Closed);
        }
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = closed => Err(Error::Closed),
        }
    }

    fn close(&self) {
        self.core.lock().close();
        self.closed.notify_waiters();
        self.has_items.notify_waiters();
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Flow").finish_non_exhaustive()
    }
}

/// Sets a timer only if the work has to wait.
async fn by<T>(
    deadline: Deadline,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        () = async { tokio::time::sleep(deadline.left().unwrap_or(Duration::MAX)).await } => Err(Error::TimedOut),
    }
}

fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}
