//! A subscriber that several threads or tasks can share, and any of them close.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fims_client::Error;
use fims_client::asynchronous::{Incoming, Subscriber};
use pyo3::prelude::*;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::error::{Notice, notice, time_limit};
use crate::message::{Item, Replier};
use crate::operation::Operation;
use crate::runtime::Runtime;

#[pyclass(frozen, module = "fims._native")]
pub struct Stream(Arc<StreamState>);

struct StreamState {
    subscriber: Mutex<Option<Subscriber>>,
    closing: CancellationToken,
    replier: Replier,
    runtime: Runtime,
}

impl Stream {
    pub fn new(subscriber: Subscriber, replier: Replier, runtime: Runtime) -> Self {
        let (subscriber, closing) = (Mutex::new(Some(subscriber)), CancellationToken::new());
        Self(Arc::new(StreamState { subscriber, closing, replier, runtime }))
    }
}

#[pymethods]
impl Stream {
    /// The next item, if it has come and nobody else waits for it.
    fn try_next(&self) -> PyResult<Option<Item>> {
        self.0.runtime.check()?;
        let Ok(mut subscriber) = self.0.subscriber.try_lock() else { return Ok(None) };
        Ok(subscriber.as_mut().and_then(next_in_hand).map(|received| self.0.item(received)))
    }

    /// Its result is `None` at the end of the stream.
    fn next(&self, timeout: Option<f64>) -> PyResult<Operation> {
        let (shared, timeout) = (self.0.clone(), time_limit(timeout)?);
        let next = async move {
            let mut subscriber = shared.subscriber.lock().await;
            let received = tokio::select! {
                biased;
                () = shared.closing.cancelled() => None,
                received = subscriber.as_mut()?.receive() => received,
            };
            subscriber.take_if(|_| received.is_none());
            received.map(|received| shared.item(received))
        };
        let limited =
            async move { tokio::time::timeout(timeout, next).await.or(Err(Error::TimedOut)) };
        Ok(Operation::new(&self.0.runtime, limited))
    }

    /// Unsubscribes, and gives the notices that had not been received.
    fn close(&self) -> Vec<Notice> {
        if self.0.runtime.is_forked() {
            return Vec::new();
        }
        self.0.closing.cancel();
        // Whoever holds the lock is waiting at an empty queue, and unsubscribes when it wakes.
        let mut subscriber = self.0.subscriber.try_lock().ok().and_then(|mut held| held.take());
        let rest = std::iter::from_fn(|| next_in_hand(subscriber.as_mut()?));
        rest.filter_map(|received| received.err().as_ref().map(notice)).collect()
    }
}

impl StreamState {
    fn item(&self, received: Result<Incoming, Error>) -> Item {
        Item::new(received.map(Incoming::into_frame), &self.replier)
    }
}

fn next_in_hand(subscriber: &mut Subscriber) -> Option<Result<Incoming, Error>> {
    match pin!(subscriber.receive()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(next) => next,
        Poll::Pending => None,
    }
}
