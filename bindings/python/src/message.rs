//! A received message.

use std::borrow::Cow;
use std::sync::Arc;

use fims_client::{Error, OwnedFrame};
use pyo3::prelude::*;

use crate::error::{Notice, invalid, notice};

/// The function behind `Message.reply`, which blocks or gives an awaitable, by the bus's style.
pub type Replier = Arc<Py<PyAny>>;

/// A message from the bus.
#[pyclass(frozen, generic, module = "fims")]
pub struct Message {
    pub frame: OwnedFrame,
    pub replier: Replier,
}

#[derive(IntoPyObject)]
pub enum Item {
    Message(Message),
    Notice(Notice),
}

impl Item {
    pub fn new(received: Result<OwnedFrame, Error>, replier: Replier) -> Self {
        match received {
            Ok(frame) => Self::Message(Message { frame, replier }),
            Err(error) => Self::Notice(notice(&error)),
        }
    }
}

#[pymethods]
impl Message {
    /// Usually `pub`, `set`, `get`, `post` or `del`.
    #[getter]
    fn method(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.frame.method())
    }

    /// Where it was sent.
    #[getter]
    fn uri(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.frame.uri())
    }

    /// Where its sender awaits a reply. It is empty if none is wanted.
    #[getter]
    fn replyto(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.frame.frame().replyto)
    }

    /// The name that its sender gave.
    #[getter]
    fn process_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.frame.frame().process_name)
    }

    /// On whose behalf it claims to be sent.
    #[getter]
    fn username(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.frame.frame().username)
    }

    /// The body, opened if the bus has a key.
    #[getter]
    fn body(&self) -> &[u8] {
        self.frame.body()
    }

    /// For a last value, the seconds for which the broker had kept it. A live message has `None`.
    #[getter]
    fn age(&self) -> Option<f64> {
        self.frame.last_value_age().map(|age| age.as_secs_f64())
    }

    /// The body as UTF-8.
    fn text(&self) -> PyResult<&str> {
        str::from_utf8(self.frame.body()).map_err(|cause| self.is_not("UTF-8", cause))
    }

    /// The body as JSON.
    fn json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let parsed = py.import("json")?.call_method1("loads", (self.text()?,));
        parsed.map_err(|cause| match cause.is_instance_of::<pyo3::exceptions::PyException>(py) {
            true => self.is_not("JSON", cause.value(py)),
            false => cause,
        })
    }

    /// Sends a reply to this request.
    #[pyo3(signature = (body = Body::Empty))]
    fn reply(this: &Bound<'_, Self>, body: Body<'_>) -> PyResult<Py<PyAny>> {
        let replier = &this.get().replier;
        match body {
            Body::Empty => replier.call1(this.py(), (this, "")),
            Body::Given(body) => replier.call1(this.py(), (this, body)),
        }
    }

    fn __repr__(&self) -> String {
        let (frame, bytes) = (self.frame.frame(), self.frame.body().len());
        let [method, uri] = [frame.method, frame.uri].map(<[u8]>::escape_ascii);
        format!("<fims.Message {method} {uri}, {bytes} bytes>")
    }
}

impl Message {
    fn is_not(&self, form: &str, cause: impl std::fmt::Display) -> PyErr {
        invalid(format!("the body for {} is not {form}: {cause}", self.frame.uri().escape_ascii()))
    }
}

/// Not an `Option`, since `None` is a body too: JSON's `null`.
enum Body<'py> {
    Empty,
    Given(Bound<'py, PyAny>),
}

impl<'py> FromPyObject<'_, 'py> for Body<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self::Given(value.to_owned()))
    }
}
