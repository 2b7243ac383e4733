//! The client's calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fims_client::stepwise::Client;
use fims_client::{Error, Message as Outgoing, OwnedFrame, Subscription};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};

use crate::error::{Notice, exception, notice, time_limit};
use crate::message::{Item, Message, Replier};
use crate::operation::{Operation, new_token};
use crate::stream::Stream;
use crate::wakeups::Wakeups;

#[pyclass(frozen, module = "fims._native")]
pub struct NativeClient {
    client: Client,
    /// Whether it has sent a message that only a flush can confirm.
    has_sent: AtomicBool,
}

/// The method, URI, body and username of a message.
#[derive(FromPyObject)]
struct Parts(PyBackedStr, PyBackedStr, PyBackedBytes, PyBackedStr);

impl Parts {
    fn message(&self) -> Outgoing<'_> {
        Outgoing::new(&*self.0, &*self.1).body(&*self.2).username(&*self.3)
    }
}

#[pymethods]
impl NativeClient {
    /// It gives an operation only if the message has to wait for room.
    fn send(&self, parts: Parts) -> PyResult<Option<Operation>> {
        let must_wait = self.must_wait(&parts.message())?;
        Ok(must_wait.then(|| self.start(async move |client| client.send(&parts.message()).await)))
    }

    /// As `send`.
    fn reply(&self, request: &Message, body: PyBackedBytes) -> PyResult<Option<Operation>> {
        let reply = Outgoing::reply_to(&request.frame.frame()).map_err(exception)?;
        Ok(self.must_wait(&reply.body(&*body))?.then(|| {
            let request = request.frame.clone();
            self.start(async move |client| {
                client.send(&Outgoing::reply_to(&request.frame())?.body(&*body)).await
            })
        }))
    }

    fn request(
        &self,
        parts: Parts,
        timeout: Option<f64>,
        replier: Py<PyAny>,
    ) -> PyResult<Operation> {
        let (timeout, replier) = (time_limit(timeout)?, Arc::new(replier));
        Ok(self.start(async move |client| {
            client.request(&parts.message(), timeout).await.map(|frame| Message { frame, replier })
        }))
    }

    fn request_all(
        &self,
        parts: Parts,
        timeout: Option<f64>,
        count: Option<usize>,
        replier: Py<PyAny>,
    ) -> PyResult<Operation> {
        let timeout = time_limit(timeout)?;
        Ok(self.start(async move |client| {
            Ok(items(client.request_all(&parts.message(), timeout, count).await?, replier.into()))
        }))
    }

    /// The flags are those for last values, passive and `pub` only.
    fn subscribe(
        &self,
        uris: Vec<String>,
        flags: (bool, bool, bool),
        group: Option<String>,
        replier: Py<PyAny>,
    ) -> Operation {
        self.start(async move |client| {
            let mut list = entries(&uris);
            for entry in &mut list {
                (entry.wants_last_values, entry.is_passive, entry.pub_only) = flags;
                entry.group = group.as_deref().map(str::as_bytes);
            }
            Ok(Stream::new(client.subscribe(&list).await?, replier.into()))
        })
    }

    /// The notices that no subscription is there to get. It also sees closed subscriptions out.
    fn take_notices(&self) -> Vec<Notice> {
        self.client.take_notices().unwrap_or_default().iter().map(notice).collect()
    }

    fn wakeups(&self) -> PyResult<Wakeups> {
        Wakeups::new(self.client.clone()).map_err(|cause| exception(cause.into()))
    }

    fn last_values(&self, uris: Vec<String>, replier: Py<PyAny>) -> Operation {
        self.start(async move |client| {
            Ok(items(client.last_values(&entries(&uris)).await?, replier.into()))
        })
    }

    fn drop_last_values(&self, uris: Vec<String>) -> Operation {
        self.start(async move |client| client.drop_last_values(&entries(&uris)).await)
    }

    fn wait(&self, uri: String, timeout: Option<f64>) -> PyResult<Operation> {
        let timeout = time_limit(timeout)?;
        Ok(self.start(async move |client| client.wait_for_responder(uri.as_bytes(), timeout).await))
    }

    fn flush(&self) -> Operation {
        self.start(async |client| client.flush(Duration::MAX).await)
    }

    /// The flush ahead of closing. It gives a notice if it fails, and messages may be at stake.
    fn last_flush(&self, timeout: f64) -> PyResult<Operation> {
        let (timeout, has_sent) =
            (time_limit(Some(timeout))?, self.has_sent.load(Ordering::Relaxed));
        Ok(self.start(async move |client| {
            Ok(match client.flush(timeout).await {
                Ok(()) | Err(Error::NotGranted(_) | Error::Closed | Error::Forked) => Vec::new(),
                Err(_) if !has_sent => Vec::new(),
                Err(cause) => {
                    let text = format!("the last messages may not have been routed: {cause}");
                    vec![("other", text, 0)]
                }
            })
        }))
    }

    /// As JSON.
    fn stats(&self) -> Operation {
        self.start(async |client| {
            serde_json::to_string(&client.stats().await?).or(Err(Error::BadAnswer))
        })
    }

    fn has_lane(&self) -> bool {
        self.client.has_lane()
    }

    fn close(&self) {
        self.client.close();
    }
}

impl NativeClient {
    pub fn new(client: Client) -> Self {
        Self { client, has_sent: false.into() }
    }

    /// Sends the message if there is room for it.
    fn must_wait(&self, message: &Outgoing<'_>) -> PyResult<bool> {
        self.has_sent.store(true, Ordering::Relaxed);
        match self.client.try_send(message) {
            Err(Error::Full) => Ok(true),
            outcome => outcome.map(|()| false).map_err(exception),
        }
    }

    fn start<T, F>(&self, call: impl FnOnce(Client) -> F) -> Operation
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Operation::new(new_token(), call(self.client.clone()))
    }
}

fn entries(uris: &[String]) -> Vec<Subscription<'_>> {
    uris.iter().map(|uri| uri.as_str().into()).collect()
}

/// A message that cannot be opened is a notice among the others.
fn items(received: Vec<Result<OwnedFrame, Error>>, replier: Replier) -> Vec<Item> {
    received.into_iter().map(|one| Item::new(one, replier.clone())).collect()
}
