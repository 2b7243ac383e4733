//! The client's calls.

use std::path::PathBuf;
use std::sync::Arc;

use fims_client::asynchronous::{Client, Messages};
use fims_client::{Error, Features, Message as Outgoing, Options, Subscription};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};

use crate::error::{exception, time_limit};
use crate::message::{Item, Message, Replier};
use crate::operation::Operation;
use crate::runtime::Runtime;
use crate::stream::Stream;
use crate::warnings::keep_warnings;

#[pyclass(frozen, module = "fims._native")]
pub struct NativeClient {
    client: Client,
    runtime: Runtime,
}

/// The fields of `fims._common.Settings`.
#[derive(FromPyObject)]
pub struct Settings {
    name: String,
    socket: Option<PathBuf>,
    key_file: Option<PathBuf>,
    legacy_key_file: Option<PathBuf>,
    timeout: Option<f64>,
    send_timeout: Option<f64>,
    reconnect: bool,
    lane: bool,
}

/// The method, URI, body and username of a message.
#[derive(FromPyObject)]
struct Parts(PyBackedStr, PyBackedStr, PyBackedBytes, PyBackedStr);

impl Parts {
    fn message(&self) -> Outgoing<'_> {
        Outgoing::new(&*self.0, &*self.1).body(&*self.2).username(&*self.3)
    }
}

#[pyfunction]
pub fn connect(settings: Settings) -> PyResult<Operation> {
    keep_warnings();
    let mut options = Options::new(settings.name)
        .features(Features::STATS)
        .connect_timeout(time_limit(settings.timeout)?)
        .reconnect(settings.reconnect)
        .lane(settings.lane);
    options = settings.socket.into_iter().fold(options, Options::socket);
    options = settings.key_file.into_iter().fold(options, Options::key_file);
    options = settings.legacy_key_file.into_iter().fold(options, Options::legacy_key_file);
    if settings.send_timeout.is_some() {
        options = options.send_timeout(time_limit(settings.send_timeout)?);
    }
    let runtime = Runtime::start()?;
    Ok(Operation::new(&runtime.clone(), async move {
        Client::connect(&options).await.map(|client| NativeClient { client, runtime })
    }))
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
            collect(client.request_all(&parts.message(), timeout, count).await?, replier.into())
                .await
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
        let runtime = self.runtime.clone();
        self.start(async move |client| {
            let mut list = entries(&uris);
            for entry in &mut list {
                (entry.wants_last_values, entry.is_passive, entry.pub_only) = flags;
                entry.group = group.as_deref().map(str::as_bytes);
            }
            Ok(Stream::new(client.subscribe_all(list).await?, replier.into(), runtime))
        })
    }

    /// The notices that no subscription is there to get.
    fn notices(&self, py: Python<'_>) -> PyResult<Stream> {
        let subscriber = self.client.notices().map_err(exception)?;
        Ok(Stream::new(subscriber, py.None().into(), self.runtime.clone()))
    }

    fn last_values(&self, uris: Vec<String>, replier: Py<PyAny>) -> Operation {
        self.start(async move |client| {
            collect(client.last_values(entries(&uris)).await?, replier.into()).await
        })
    }

    fn drop_last_values(&self, uris: Vec<String>) -> Operation {
        self.start(async move |client| client.drop_last_values(entries(&uris)).await)
    }

    fn wait(&self, uri: String, timeout: Option<f64>) -> PyResult<Operation> {
        let timeout = time_limit(timeout)?;
        Ok(self.start(async move |client| client.wait_for_responder(uri, timeout).await))
    }

    fn flush(&self, timeout: Option<f64>) -> PyResult<Operation> {
        let timeout = time_limit(timeout)?;
        Ok(self.start(async move |client| {
            tokio::time::timeout(timeout, client.flush()).await.unwrap_or(Err(Error::TimedOut))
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
    /// Sends the message if there is room for it.
    fn must_wait(&self, message: &Outgoing<'_>) -> PyResult<bool> {
        match self.client.try_send(message) {
            Err(Error::Full) => Ok(true),
            outcome => outcome.map(|()| false).map_err(exception),
        }
    }

    fn start<T, F>(&self, call: impl FnOnce(Client) -> F) -> Operation
    where
        T: for<'py> IntoPyObject<'py> + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Operation::new(&self.runtime, call(self.client.clone()))
    }
}

fn entries(uris: &[String]) -> Vec<Subscription<'_>> {
    uris.iter().map(|uri| uri.as_str().into()).collect()
}

/// A message that cannot be opened is a notice among the others.
async fn collect(mut messages: Messages, replier: Replier) -> Result<Vec<Item>, Error> {
    let mut items = Vec::new();
    while let Some(received) = messages.receive().await {
        match received {
            Ok(_) | Err(Error::BadSeal { .. } | Error::BadLegacyBody { .. }) => {
                items.push(Item::new(received, &replier));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(items)
}
